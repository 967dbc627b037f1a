package incluster

import (
	"context"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// ReleasedAt returns when a volume's PV turned Released, or a snapshot's content
// was deleted. It is zero if the cluster has no such object.
func (c *Cluster) ReleasedAt(ctx context.Context, r record.Record) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	switch r.Kind {
	case record.KindSnapshot:
		return c.snapshotDeletedAt(ctx, r)
	case record.KindRecycled:
		pv, err := c.LivePV(ctx, r.Name)
		if pv == nil || string(pv.UID) != r.Foreign.PVUID || kube.ClaimOf(pv) != r.Claim {
			return time.Time{}, err
		}
		return kube.ReleasedAt(pv), nil
	}
	pvs, err := c.livePVsOf(ctx, r)
	if len(pvs) == 0 {
		return time.Time{}, err
	}
	return kube.ReleasedAt(pvs[0]), nil
}

func (c *Cluster) snapshotDeletedAt(ctx context.Context, r record.Record) (time.Time, error) {
	contents, err := c.contentsOf(ctx, r)
	for _, content := range contents {
		if content.DeletionTimestamp != nil {
			return content.DeletionTimestamp.Time, nil
		}
	}
	return time.Time{}, err
}
