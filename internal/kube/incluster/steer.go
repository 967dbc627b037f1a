package incluster

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// selectedNode tells the provisioners, and the scheduler, where a claim's volume is to be.
const selectedNode = "volume.kubernetes.io/selected-node"

// SteerToSource selects the node of a copy's source for its claim, and returns that node, or ""
// if it cannot. The scheduler knows nothing of sources, and may pick the same wrong node for ever.
func (c *Cluster) SteerToSource(ctx context.Context, name record.Claim, source record.ID) string {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	pools, _ := kube.ServedPools(ctx, c.Client.CoreV1().ConfigMaps(c.Namespace))
	i := slices.IndexFunc(pools, func(p kube.ServedPool) bool { return p.Identity == source.PoolIdentity() && p.Node != "" })
	if i < 0 {
		return ""
	}
	claims, node := c.Client.CoreV1().PersistentVolumeClaims(name.Namespace), pools[i].Node
	claim, err := claims.Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName != "" {
		return ""
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, selectedNode, node)
	if _, err := claims.Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return ""
	}
	return node
}
