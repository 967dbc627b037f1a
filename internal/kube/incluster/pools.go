package incluster

import (
	"context"

	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// PoolRecorder returns the hook that has the cluster remember a pool before it
// takes a volume. It works until ctx ends.
func (c *Cluster) PoolRecorder(ctx context.Context, p config.Pool, node string) func(identity string) error {
	return func(identity string) error {
		// Each time, because a pool that was declared lost can come back with no restart.
		served := kube.ServedPool{Identity: identity, Name: p.Name, Node: node, Path: p.Directory}
		if p.NFS != nil {
			served.Node, served.Server, served.Path = "", p.NFS.Server, p.NFS.Share
		}
		ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
		defer cancel()
		if err := served.Remember(ctx, c.Client.CoreV1().ConfigMaps(c.Namespace)); err != nil {
			return kube.Unavailable("have the cluster remember pool "+p.Name, err)
		}
		return nil
	}
}

// RememberIfUsed is for a pool that got its volumes from an older release, or in
// another cluster. It waits for the pool and the API, until ctx ends.
func RememberIfUsed(ctx context.Context, p *volume.Pool) {
	keepTrying(ctx, func(ctx context.Context) error {
		_, err := pool.Do(ctx, p.Pool, func(handle *pool.Handle) (bool, error) {
			used, err := handle.Used()
			if retired, _ := handle.Retired(); used && !retired {
				err = p.BeforeInsert(handle.Identity)
			}
			return used, err
		})
		return err
	})
}
