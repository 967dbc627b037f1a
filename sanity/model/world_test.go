package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// Few names make calls meet. The last slot is for snapshots.
const (
	slots        = 4
	snapshotSlot = slots - 1
)

// world is a driver and its model.
type world struct {
	*rig.Driver
	t          *testing.T
	supervisor *faults.Supervisor
	seen       *tally

	state    state
	released map[string]thing // the last of each name
	history  []string
}

func newWorld(t *testing.T, seen *tally) *world {
	pool := rig.TempDir(t)
	rig.Check(t, unix.Mount("pool", pool, "tmpfs", 0, "size=1g,huge=never"))
	w := &world{t: t, supervisor: faults.New(t), seen: seen, state: state{}, released: map[string]thing{}}
	w.Driver = rig.Start(t, rig.Options{PoolDir: pool, Launch: w.supervisor.Exec})
	t.Cleanup(func() { w.supervisor.Decide(nil) })
	return w
}

func (w *world) play(s script) {
	defer func() {
		if w.t.Failed() {
			w.t.Logf("the last steps:\n%s", strings.Join(w.history[max(0, len(w.history)-20):], "\n"))
		}
	}()
	for _, u := range s {
		switch m := u.moves[0]; m.verb {
		case write:
			w.write(m.slot)
		case read:
			w.read(w.published(m.slot))
		case list:
			w.list()
		case restart:
			w.restart()
		default:
			w.together(w.resolve(u), u.trouble)
		}
		w.seen.add("steps", len(u.moves))
	}
	for _, t := range w.state {
		for target, published := range t.published {
			if published {
				w.together([]call{{verb: unpublish, subject: t, target: target}}, trouble{})
			}
		}
		w.together([]call{{verb: remove, subject: t}}, trouble{})
	}
}

func (w *world) restart() {
	w.history = append(w.history, "restart")
	w.seen.add("restarts", 1)
	w.Kill()
	w.supervisor.Wait()
	w.Start()
}

func nameOf(slot int) string { return fmt.Sprint("name-", slot) }

// inSlot is the live bearer of a name, or else its last one, which is gone.
func (w *world) inSlot(slot int) thing {
	if t, live := w.state[nameOf(slot)]; live {
		return t
	}
	return w.released[nameOf(slot)]
}

func (w *world) resolve(u turn) (calls []call) {
	for _, m := range u.moves {
		calls = append(calls, w.callFor(m))
	}
	// A growth that fails halfway and can then not be repeated leaves either size.
	if i := slices.IndexFunc(calls, func(c call) bool { return c.verb == expand }); i >= 0 && u.trouble.name != "" {
		for j := range calls {
			if rivals(calls[i], calls[j]) || calls[j].verb == expand {
				calls[j] = calls[i]
			}
		}
	}
	return calls
}

func (w *world) callFor(m move) call {
	if m.verb != remove {
		m.slot %= snapshotSlot
	}
	t := w.inSlot(m.slot)
	fresh := thing{Volume: rig.Volume{Name: nameOf(m.slot % snapshotSlot), Kind: rig.Directory, Size: 16 * rig.MiB}}
	switch from := w.inSlot((m.slot + 1 + m.variant%snapshotSlot) % slots); {
	case m.verb == clone && from.ID != "":
		fresh.Kind, fresh.Size, fresh.source = from.Kind, from.Size, from.ID
		return call{verb: create, subject: fresh, restores: from.isSnapshot}
	case m.verb == create || m.verb == clone || t.ID == "":
		if m.variant >= 96 {
			fresh.Kind = rig.Ext4
		} else if m.variant >= 75 {
			fresh.Kind = rig.Block
		}
		return call{verb: create, subject: fresh}
	case m.verb == snapshot:
		fresh.Name, fresh.Kind, fresh.source, fresh.isSnapshot = nameOf(snapshotSlot), t.Kind, t.ID, true
		return call{verb: snapshot, subject: fresh}
	case m.verb == expand && t.Kind.FSType == "": // not every host may grow a mounted ext4
		t.Size += int64(m.variant%3) * rig.MiB
	case m.verb == remove && m.variant < 10 && w.released[t.Name].ID != "":
		t = w.released[t.Name] // a late repeat, which must spare the name's next bearer
	}
	return call{verb: m.verb, subject: t, target: m.variant % 5 / 4}
}

func (w *world) target(id string, n int) string {
	return filepath.Join(w.TargetDir(), fmt.Sprint(rig.Token(id), "-", n))
}

func (w *world) send(ctx context.Context, c *call) {
	t, target := c.subject, w.target(c.subject.ID, c.target)
	switch {
	case c.verb == create:
		r := rig.Request{Name: t.Name, Kind: t.Kind, Size: t.Size, FromVolume: t.source}
		if c.restores {
			r.FromVolume, r.FromSnapshot = "", t.source
		}
		var v rig.Volume
		v, c.err = w.Create(ctx, r)
		c.made = v.ID
	case c.verb == snapshot:
		c.made, c.err = w.Snapshot(ctx, t.Name, t.source, nil)
	case c.verb == remove && t.isSnapshot:
		c.err = w.DeleteSnapshot(ctx, t.ID)
	case c.verb == remove:
		c.err = w.Delete(ctx, t.ID)
	case c.verb == publish:
		c.err = w.Publish(ctx, t.Volume, target)
	case c.verb == unpublish:
		c.err = w.Unpublish(ctx, t.Volume, target)
	case c.verb == expand:
		_, c.err = w.Expand(ctx, t.Volume, target, t.Size)
	}
	c.code = status.Code(c.err)
}

// together makes calls at once. Like a sidecar, it repeats those that trouble
// has spoilt or that are told to ask again.
func (w *world) together(calls []call, tr trouble) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	sendAll := func(wanted func(call) bool) {
		var sending sync.WaitGroup
		for i := range calls {
			if wanted(calls[i]) {
				sending.Go(func() { w.send(ctx, &calls[i]) })
			}
		}
		sending.Wait()
	}
	var struck []string
	w.supervisor.Decide(w.rule(tr, &struck))
	sendAll(func(call) bool { return true })
	w.supervisor.Decide(w.rule(trouble{}, nil))
	if len(struck) > 0 {
		w.history = append(w.history, fmt.Sprintf("%s at %q, answered with %v", tr.name, struck, calls))
		if w.seen.add("faults: "+tr.name, 1); tr.name == "crash" {
			w.restart()
		}
		sendAll(func(c call) bool { return c.code != codes.OK })
	}
	aborted := func(c call) bool { return c.code == codes.Aborted }
	for pause := time.Millisecond; slices.ContainsFunc(calls, aborted) && pause < 10*time.Second; pause *= 2 {
		time.Sleep(pause)
		sendAll(aborted)
	}
	w.history = append(w.history, fmt.Sprint(calls))
	for _, c := range calls {
		w.seen.add(fmt.Sprintf("%s: %s", c.verb, c.code), 1)
	}
	w.settle(calls)
}

func (w *world) rule(tr trouble, struck *[]string) func(faults.Step) faults.Fault {
	return func(s faults.Step) faults.Fault {
		if err := audit.EarlyRelease(s, w.Pool().DataDir()); err != nil {
			w.t.Error(err)
		}
		fault, suits := tr.fault(s)
		if !suits || tr.count == 0 {
			return faults.Pass()
		} else if tr.after--; tr.after >= 0 {
			return faults.Pass()
		}
		tr.count--
		*struck = append(*struck, s.String())
		return fault
	}
}

// settle moves the model to a state that explains both the answers and the pool.
func (w *world) settle(calls []call) {
	problem := errors.New("no order of the calls explains their answers")
	var mismatch error
	for _, next := range w.state.outcomes(calls) {
		if mismatch = w.differs(next); mismatch != nil {
			continue
		}
		for _, t := range w.state {
			if _, live := next.byID(t.ID); !live {
				w.checkReleased(t)
			}
		}
		w.state = next
		for _, c := range calls {
			if t, live := next.byID(c.subject.ID); live && c.verb == publish {
				w.read(t)
			}
		}
		if w.t.Failed() {
			w.t.FailNow()
		}
		return
	}
	w.t.Fatal(cmp.Or(mismatch, problem))
}
