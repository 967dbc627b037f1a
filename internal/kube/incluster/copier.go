package incluster

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

const (
	// A quick pass copies what is new in a pool. A full one also reads all the rest
	// again, to make the copies that are missing and remove those that have expired.
	quickPassEvery, fullPassEvery = time.Minute, time.Hour
	// passPause keeps a burst of deletes from listing the pool once for each.
	passPause = time.Second
	// mostFailures ends a pass in which the API refuses everything.
	mostFailures = 10
)

// Copier keeps an ErasureCertificate for each certificate of one pool. It only
// reads the pool, and nothing waits for it. A copy expires only when its original
// has just been read, so those of a pool that is gone stay for ever.
type Copier struct {
	copies kube.Copies
	pool   *pool.Pool
	keep   time.Duration
	passed func(pool string, ok bool)
	wake   chan struct{}

	mu    sync.Mutex
	ended map[string]bool // the ids that were certified since the last pass began

	// These belong to the pass that runs.
	identity string
	retired  bool // so its copies will be all that is left
	fullPass time.Time
	settled  map[string]bool // the names of the files that need nothing more
	witness  string          // a copy whose absence shows that the CRD was deleted
}

// Copier keeps copies for ever if keep is 0. passed hears whether each pass copied all that it should.
func (c *Cluster) Copier(p *pool.Pool, keep time.Duration, passed func(pool string, ok bool)) *Copier {
	return &Copier{copies: c.copies, pool: p, keep: keep, passed: passed, wake: make(chan struct{}, 1), ended: map[string]bool{}}
}

// Observe does not block.
func (c *Copier) Observe(e volume.Event) {
	if e.What != volume.Released || e.Pool != c.pool.Config.Name {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended[e.Certificate.ID] = true
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Run works until ctx ends. A pool that hangs holds up only this.
func (c *Copier) Run(ctx context.Context) {
	for retry := passPause; ; {
		_, err := pool.Do(ctx, c.pool, func(handle *pool.Handle) (struct{}, error) { return struct{}{}, c.pass(ctx, handle) })
		if ctx.Err() != nil {
			return
		}
		c.passed(c.pool.Config.Name, err == nil)
		next := quickPassEvery
		if err == nil {
			retry = passPause
		} else {
			klog.ErrorS(err, "Not every certificate is copied to the cluster; will try again", "pool", c.pool.Config.Name)
			next, retry = retry, min(2*retry, quickPassEvery)
		}
		select {
		case <-time.After(passPause):
		case <-ctx.Done():
		}
		select {
		case <-c.wake:
		case <-time.After(next - passPause):
		case <-ctx.Done():
		}
	}
}

func (c *Copier) pass(ctx context.Context, handle *pool.Handle) (err error) {
	var copied map[string]bool // known only in a full pass
	if c.identity != handle.Identity || time.Since(c.fullPass) > min(fullPassEvery, cmp.Or(c.keep, fullPassEvery)) || c.witness != "" && apierrors.IsNotFound(c.copies.Check(ctx, c.witness)) {
		if copied, err = c.copies.NamesFrom(ctx, handle.Identity); err != nil {
			return copyFailed(err)
		}
		c.identity, c.fullPass, c.settled, c.witness = handle.Identity, time.Now(), map[string]bool{}, ""
	}
	// After a restore from a backup, a new certificate can have the name of an old one.
	c.mu.Lock()
	ended := c.ended
	c.ended = map[string]bool{}
	c.mu.Unlock()

	var files []pool.Filed
	for f, err := range handle.Certificates(nil) {
		if err != nil {
			return err
		}
		if ended[f.ID] {
			delete(c.settled, filepath.Base(f.Path))
		}
		if !c.settled[filepath.Base(f.Path)] {
			files = append(files, f)
		}
	}
	if c.retired, err = handle.Retired(); err != nil {
		return err
	}
	keys, _, err := handle.PublicKeys() // after the files, as a key is stored before what it signs
	if err != nil {
		return err
	}
	var failure error
	refusals := 0
	for _, f := range files {
		if err := c.settle(ctx, f, keys, copied); err == nil {
			c.settled[strings.Clone(filepath.Base(f.Path))] = true // without the path that it is part of
		} else if failure = cmp.Or(failure, err); !errors.As(err, new(*fs.PathError)) { // one unreadable file says nothing of the next
			if refusals++; refusals == mostFailures {
				break
			}
		}
	}
	return failure
}

// settle gives one certificate its copy, or takes away one that has expired.
func (c *Copier) settle(ctx context.Context, filed pool.Filed, keys []ed25519.PublicKey, copied map[string]bool) error {
	signed, err := durable.Read(filed.Path)
	if err != nil && !errors.Is(err, durable.ErrTooLarge) {
		return err
	}
	f := audit.File{Source: filed.Path, ID: filed.ID, Signed: signed}
	o, err := kube.NewCopy(f, keys, c.identity, filepath.Base(filed.Path))
	if verdict := audit.Verify(f, keys); err == nil && !verdict.Valid { // its key, or the key's id in it, is damaged
		err = errors.New(verdict.Error)
	}
	switch expired := !c.retired && kube.Expired(f, c.keep); {
	case err != nil: // any earlier copy is all that is left of it
		klog.ErrorS(err, "A certificate is damaged", "pool", c.pool.Config.Name)
		return nil
	case expired && copied[o.Name]:
		return copyFailed(c.copies.Delete(ctx, o.Name))
	case expired:
		return nil
	case !copied[o.Name]:
		if err := c.copies.Create(ctx, o); err != nil {
			return copyFailed(err)
		}
	}
	if c.witness == "" {
		c.witness = o.Name
	}
	return nil
}

func copyFailed(err error) error {
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster has no CRD erasurecertificates.cleanslate.io: upgrade the chart, or apply its crd.yaml: %w", err)
	}
	return err
}

// CopyKept copies the certificates that lie in ConfigMaps, until ctx ends. The plugin
// copies each as it makes it, so this is for older ones. They have no pool, and never expire.
func (c *Cluster) CopyKept(ctx context.Context) {
	for ctx.Err() == nil {
		keepTrying(ctx, func(ctx context.Context) error {
			files, keys, err := kube.KeptCertificates(ctx, c.Client.CoreV1().ConfigMaps(c.Namespace))
			for _, f := range files {
				if o, damaged := kube.NewCopy(f, keys, "", ""); damaged == nil && err == nil {
					err = copyFailed(c.copies.Create(ctx, o))
				}
			}
			return err
		})
		select {
		case <-time.After(fullPassEvery):
		case <-ctx.Done():
		}
	}
}
