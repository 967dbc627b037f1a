package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// release ends a verified volume: it stores the certificate, frees the storage and
// removes the record, in that order.
// With no eraser, the storage stays as it is.
func (l *Lifecycle) release(ctx context.Context, v *Volume, e Eraser) error {
	c := v.Certificate(v.Pool.Name)
	c.Copies, c.Successor = v.liveCopies(), v.successor()
	if v.Pool.Unlocked && v.Kind != record.KindRecycled {
		c.MayRemain = append(c.MayRemain, certificate.Caveat{
			Code: "unlocked", Text: "The pool has no locks between nodes, so use by another node during the scrub could not be ruled out.",
		})
	}
	earlier, err := v.earlierClaims()
	if err != nil {
		return err
	}
	if err := l.addHistory(ctx, v, &c); err != nil {
		return err
	}
	c.Media = v.media()
	if err := v.entry.Sync(); err != nil {
		return err
	}
	if c, err = l.certify(ctx, v.Pool, c, earlier, v.Scrub.CertifiedBy); err != nil {
		return err
	}
	if e != nil && v.Scrub.Result.Outcome != certificate.Abandoned {
		if err := e.Free(ctx, v); err != nil {
			return err
		}
	}
	if err := l.removeRecord(v); err != nil {
		return err
	}
	v.Pool.Replenish()
	l.emit(v, Event{What: Released, Certificate: c})
	return nil
}

// certify stores c, or returns the stored certificate that same accepts. Each
// earlier claim gets one too, which says the same and names only that claim.
func (l *Lifecycle) certify(ctx context.Context, handle OpenPool, c certificate.Certificate, earlier []record.Claim, same func(certificate.Certificate) bool) (certificate.Certificate, error) {
	key, err := l.o.SigningKey(ctx)
	if err != nil {
		return c, err
	}
	c.Tool, c.Declared = certificate.Cleanslate(l.o.Version), handle.Config.Declared
	c.DeclareBackups(handle.Config.BackupRetention)
	if c.Rebound = len(earlier) > 0; c.Rebound {
		c.ImportedFrom = "" // a directory is often named after its first tenant
		if c.Sequence, err = handle.Sequence(c.ID, same); err != nil {
			return c, fmt.Errorf("cannot file its certificate: %w", err)
		}
	}
	for _, claim := range earlier {
		theirs := c
		theirs.Namespace, theirs.Claim, theirs.ClaimUID, theirs.EarlierClaim = claim.Namespace, claim.Name, "", true
		theirs.DeleteRequested, theirs.Grace = time.Time{}, certificate.Grace{} // those were the last claim's
		if err := handle.CertifyEarlierClaim(theirs, key); err != nil {
			return c, fmt.Errorf("cannot file the certificate of an earlier claim: %w", err)
		}
	}
	signed, isNew, err := handle.Certify(c, key, same)
	if err != nil {
		return c, fmt.Errorf("cannot file its certificate: %w", err)
	}
	if isNew {
		klog.InfoS("Issued a certificate", "volume", c.Volume, "certificate", string(signed))
	}
	return certificate.Parse(signed)
}

// removeRecord removes the record of a volume that has no data, and frees its name.
func (l *Lifecycle) removeRecord(v *Volume) error {
	if v.reservesSpace() || can[Sparse](v) && v.Phase().NeverReady() {
		if err := v.Pool.DropReservation(pool.Reservation{ID: v.ID.String(), Bytes: v.Size}); err != nil {
			return err
		}
	}
	if v.Scrub.Result.Outcome != certificate.Abandoned { // which leaves their data where it is
		_ = v.updateAncestors(noLongerHolds) // liveCopies checks each anyway
	}
	return v.entry.Remove()
}

// deleteUnrecorded answers the delete of an id that has no record.
func (l *Lifecycle) deleteUnrecorded(ctx context.Context, handle OpenPool, kind record.Kind, id record.ID) error {
	_, err := handle.Certificate(id.String())
	if err == nil {
		return handle.removeDeadEntry(id.Key())
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names, err := handle.namesOnDisk(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if record.TokenIn(name) == id.Token() {
			return problem.Refused.Errorf("volume %s has lost its record, but its data is still in pool %s as %s: restore %s/records/%s from a backup, or move the data out of the pool and run `cleanslate scrub` on it",
				id, handle.Name, name, record.StateDir, id.Key())
		}
	}
	if err := handle.DropReservation(pool.Reservation{ID: id.String()}); err != nil {
		return err
	}
	now := time.Now().UTC()
	r := record.Record{ID: id, Kind: kind, Scrub: record.Scrub{Started: now, Updated: now, Node: l.o.Node, Result: record.Missing()}}
	if l.o.Identify != nil {
		if r.Name, r.Claim, err = l.o.Identify(ctx, r); err != nil {
			return err
		}
	}
	// Whatever a racer has stored meanwhile says at least as much.
	c, err := l.certify(ctx, handle, r.Certificate(handle.Name), nil, func(certificate.Certificate) bool { return true })
	if err == nil {
		l.observe(Event{What: Released, Pool: handle.Name, Record: r, Certificate: c})
	}
	return err
}

// removeDeadEntry finishes a release that was interrupted at its very end.
func (handle OpenPool) removeDeadEntry(key string) error {
	if entry, err := handle.Entry(key); err == nil {
		defer entry.Close()
		return entry.RemoveIfDead()
	}
	return nil
}

func (handle OpenPool) namesOnDisk(ctx context.Context) ([]string, error) {
	if handle.Group != nil {
		return handle.Group.Names(ctx, handle.Identity)
	}
	entries, err := os.ReadDir(handle.DataDir())
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}
