package incluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// BeforeDelete lets a scrub start only if every PV or VolumeSnapshotContent that
// names the volume wants it deleted now, which an orphan passes. It returns the
// claim that was really bound.
func (c *Cluster) BeforeDelete(ctx context.Context, r record.Record) (record.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	switch r.Kind {
	case record.KindSnapshot:
		return c.beforeSnapshotDelete(ctx, r)
	case record.KindRecycled:
		return record.Claim{}, nil
	}
	pvs, err := c.livePVsOf(ctx, r)
	if err != nil {
		return record.Claim{}, err
	}
	for _, pv := range pvs {
		why, err := c.stillWanted(ctx, pv)
		if err != nil {
			return record.Claim{}, err
		}
		if why != "" {
			return record.Claim{}, problem.Refused.Errorf("%s is not scrubbed, because PV %s names it and %s: to scrub it, release that PV with policy Delete, or remove it with policy Retain",
				r, pv.Name, why)
		}
	}
	if len(pvs) == 0 {
		return record.Claim{}, nil
	}
	return kube.ClaimOf(pvs[0]), nil
}

func (c *Cluster) beforeSnapshotDelete(ctx context.Context, r record.Record) (claim record.Claim, err error) {
	contents, err := c.contentsOf(ctx, r)
	if err != nil {
		return claim, err
	}
	for _, content := range contents {
		why := "has policy " + content.Spec.DeletionPolicy
		if content.DeletionTimestamp == nil {
			why = "has not been deleted"
		} else if content.Spec.DeletionPolicy == string(corev1.PersistentVolumeReclaimDelete) {
			claim = cmp.Or(claim, kube.ClaimAt(&content.Spec.VolumeSnapshotRef))
			continue
		}
		return record.Claim{}, problem.Refused.Errorf("%s is not scrubbed, because VolumeSnapshotContent %s names it and %s: to scrub it, delete that content too",
			r, content.Name, why)
	}
	return claim, nil
}

// contentsOf reads the VolumeSnapshotContents that name a snapshot.
func (c *Cluster) contentsOf(ctx context.Context, r record.Record) ([]kube.SnapshotContent, error) {
	contents, err := kube.SnapshotContents(ctx, c.dynamic)
	if err != nil {
		return nil, kube.Unavailable("list the VolumeSnapshotContents", err)
	}
	return slices.DeleteFunc(contents, func(c kube.SnapshotContent) bool { return c.Handle() != r.ID.String() }), nil
}

// Identify returns the name and the claim of a PV that names the volume, if any does.
func (c *Cluster) Identify(ctx context.Context, r record.Record) (string, record.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	pvs, err := c.livePVsOf(ctx, r)
	if len(pvs) == 0 {
		return "", record.Claim{}, err
	}
	return pvs[0].Name, kube.ClaimOf(pvs[0]), nil
}

// livePVsOf puts the volume's own PV first, which it finds even if the index lags.
func (c *Cluster) livePVsOf(ctx context.Context, r record.Record) ([]*corev1.PersistentVolume, error) {
	if err := c.PVs.Fill(ctx); err != nil {
		return nil, err
	}
	var candidates []string
	if len(validation.IsDNS1123Subdomain(r.Name)) == 0 {
		candidates = append(candidates, r.Name)
	}
	for _, pv := range c.PVs.naming(r.ID.String()) {
		if !slices.Contains(candidates, pv.Name) {
			candidates = append(candidates, pv.Name)
		}
	}
	var pvs []*corev1.PersistentVolume
	for _, name := range candidates {
		pv, err := c.LivePV(ctx, name)
		if err != nil {
			return nil, err
		}
		if pv != nil && kube.VolumeID(pv) == r.ID.String() {
			pvs = append(pvs, pv)
		}
	}
	return pvs, nil
}

// stillWanted says why a PV does not ask for its volume's delete, if it does not.
func (c *Cluster) stillWanted(ctx context.Context, pv *corev1.PersistentVolume) (string, error) {
	if policy := pv.Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimDelete {
		return "has policy " + string(policy), nil
	}
	if !kube.Released(pv) {
		return "is not Released", nil
	}
	// The phase lags behind a claimRef that was just pointed at a live claim.
	claim, err := c.ClaimNamedBy(ctx, pv)
	if claim != nil && claim.UID == pv.Spec.ClaimRef.UID {
		return fmt.Sprintf("is bound to claim %s/%s", claim.Namespace, claim.Name), nil
	}
	return "", err
}

// ClaimNamedBy returns the claim that now has the name in a PV's claimRef, or nil.
func (c *Cluster) ClaimNamedBy(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	ref := pv.Spec.ClaimRef
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, kube.Unavailable("read the claim of PV "+pv.Name, err)
	}
	return claim, nil
}
