package incluster

import (
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
)

// Overdue counts the volumes and snapshots that were deleted more than deadline ago,
// and wait for no hold or grace period. It goes by the cluster's objects, so every
// controller also counts those whose node is down.
func (c *Cluster) Overdue(deadline time.Duration) (n int) {
	for _, item := range slices.Concat(c.PVs.Informer.GetStore().List(), c.contents.GetStore().List()) {
		o := asObject(item)
		graceEnds, _ := time.Parse(time.RFC3339, o.Annotations[kube.GraceEndsAnnotation])
		begun := o.Annotations[kube.ScrubAnnotation] == scrubRunning || o.Annotations[kube.ScrubAnnotation] == scrubFailed
		held := o.Annotations[kube.HoldsAnnotation] != "" || len(kube.StandingHolds(o.Annotations)) > 0 && !begun
		if o.holdable() && !o.deleted.IsZero() && time.Since(o.deleted) > deadline && !held && time.Now().After(graceEnds) {
			n++
		}
	}
	return n
}
