package volume

import (
	"context"
	"errors"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// pastClaims are the claims that a volume has had, without their UIDs. The record
// names only the latest, and the data of the others is still in the volume.
const pastClaims Facts[record.Claim] = "claim"

// earlierClaims lists the claims that the volume has served besides its record's.
func (v *Volume) earlierClaims() ([]record.Claim, error) {
	claims, err := pastClaims.Of(v)
	// An older release kept no facts, but the name on disk shows the first claim.
	showsIt := func(c record.Claim) bool { return record.NameOnDisk(v.ID, v.Name, c) == v.NameOnDisk }
	if first := record.ClaimInName(v.NameOnDisk); first != (record.Claim{}) && !showsIt(v.Claim) && !slices.ContainsFunc(claims, showsIt) {
		claims = append(claims, first)
	}
	return slices.DeleteFunc(claims, func(c record.Claim) bool { return c == v.Claim.Named() }), err
}

// rememberClaim must come before the record takes next in place of its claim.
func (v *Volume) rememberClaim(next record.Claim) error {
	if next == (record.Claim{}) || v.Claim.Namespace == "" || v.Claim.Named() == next.Named() {
		return nil
	}
	return pastClaims.Add(v, v.Claim.Named())
}

// passTo records that a ready volume now has this claim.
func (v *Volume) passTo(claim record.Claim) error {
	if claim == v.Claim || claim.UID == "" {
		return nil
	}
	if err := v.rememberClaim(claim); err != nil {
		return err
	}
	return v.update(func(r *record.Record) error {
		if r.State == record.Ready {
			r.TakeClaim(claim)
		}
		return nil
	})
}

// followClaim asks the cluster, if there is one, which claim has the volume now.
func (l *Lifecycle) followClaim(ctx context.Context, v *Volume) error {
	if l.o.Identify == nil || v.Kind != record.KindVolume || v.State != record.Ready {
		return nil
	}
	_, claim, err := l.o.Identify(ctx, v.Record)
	if err != nil {
		return err
	}
	return v.passTo(claim)
}

// admitClaim records whose pod is at a target, before that pod can write. The
// volume is wanted again, so an earlier request for its delete no longer counts.
func (l *Lifecycle) admitClaim(ctx context.Context, v *Volume, target string) error {
	_ = v.withdrawRequest() // a full pool must not keep a pod out
	if l.o.ClaimAt == nil {
		return nil
	}
	claim, err := l.o.ClaimAt(ctx, v.ID, target)
	if err != nil || claim.Named() == v.Claim.Named() {
		return err
	}
	return v.passTo(claim)
}

// NoteClaim remembers that a claim is or was bound to a volume, so that the
// volume's certificate counts for it. A volume that has ended needs no note.
func (l *Lifecycle) NoteClaim(ctx context.Context, id record.ID, claim record.Claim) error {
	_, err := withVolume(ctx, l, id, func(v *Volume) (struct{}, error) { return struct{}{}, pastClaims.Add(v, claim.Named()) })
	if errors.Is(err, errNoRecord) || errors.Is(err, ErrUnknownPool) {
		return nil
	}
	return err
}
