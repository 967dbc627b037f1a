package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// checkNoClaim refuses a volume that its tenant still has.
func (v Volume) checkNoClaim() error {
	if !v.bound() {
		return nil
	}
	return problem.Refused.Errorf("%s is bound to %s %s/%s: delete that first, and any pod that uses it, by force if its node is dead", v.Name, v.claimKind(), v.Namespace, v.Claim)
}

func (v Volume) claimKind() string {
	if v.Kind == string(record.KindSnapshot) {
		return "VolumeSnapshot"
	}
	return "claim"
}

// CheckAbandon refuses what Abandon would, before anyone is asked to confirm.
func (adm *Admin) CheckAbandon(ctx context.Context, v Volume, reason string) error {
	if err := cmp.Or(record.CheckReason(reason), v.checkNoClaim(), v.checkNoHold()); err != nil {
		return err
	}
	if v.poolUnreached || v.onlyObjectLeft() {
		return nil
	}
	if !v.damaged.ID.IsZero() {
		return cmp.Or(adm.PrepareToSign(), checkCanSign(v.pod))
	}
	if err := cmp.Or(v.checkRecorded(), v.checkOurs(), adm.PrepareToSign(), checkCanSign(v.pod)); err != nil {
		return err
	}
	return adm.checkNotAwaited(ctx, v)
}

// onlyObjectLeft reports whether an abandon or a delete ended before the object was removed.
func (v Volume) onlyObjectLeft() bool { return v.State == Released && v.Object != nil }

// Abandon gives up on a scrub, certifies that, and removes the PV. With the pool
// out of reach, the cluster keeps the certificate.
func (adm *Admin) Abandon(ctx context.Context, v Volume, reason string) (signed []byte, err error) {
	if !v.damaged.ID.IsZero() { // the agent needs only the id
		v.record.ID, _ = record.ParseID(v.ID)
	}
	switch {
	case v.hasRecord():
		var result api.Result
		result, err = adm.actOn(ctx, api.Request{Op: api.Abandon, Reason: reason}, v)
		signed = result.Signed
	case v.onlyObjectLeft():
		signed, err = adm.certificateOf(ctx, v)
	default:
		signed, err = adm.certifyAbsent(ctx, v, reason)
	}
	if err == nil && v.Object != nil {
		err = adm.cluster.Remove(ctx, *v.Object)
	}
	return signed, err
}

func (adm *Admin) certifyAbsent(ctx context.Context, v Volume, reason string) ([]byte, error) {
	id, err := record.ParseID(v.ID)
	if err != nil {
		return nil, err
	}
	now := time.Now().UTC()
	c := record.Record{
		ID: id, Kind: record.Kind(v.Kind), Name: v.Name, Claim: v.Object.Claim, Size: v.SizeBytes,
		Scrub: record.Scrub{Started: now, Updated: now, Node: v.Node, Result: record.Abandoned(reason)},
	}.Certificate(v.Pool)
	c.MayRemain = append(c.MayRemain, certificate.PoolUnreached())
	// The pool may have certified the volume before it went, and the cluster may have a copy of that.
	earlier, err := adm.Certificates(ctx, audit.Filter{Names: []string{v.ID}})
	if err != nil {
		return nil, err
	}
	for _, f := range earlier.Certificates {
		if f.ID == v.ID {
			c.After = max(c.After, f.Sequence())
		}
	}
	c.Tool, c.Declared, c.DeleteRequested = certificate.Cleanslate(adm.Version), earlier.declared(), v.Object.ReleasedAt()
	return adm.cluster.Certify(ctx, adm.pods, c)
}
