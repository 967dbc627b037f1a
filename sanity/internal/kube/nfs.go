package kube

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// nfs is the cluster's NFS server, in a guest of its own.
type nfs struct {
	guest *lab.Guest

	mu      sync.Mutex
	server  *lab.NFSServer
	exports map[string]*lab.Export
}

func (s *nfs) start(ctx context.Context, network *lab.Network, disk string, lease time.Duration) (err error) {
	s.guest, err = lab.Boot(ctx, lab.Config{
		Name:  nfsServer,
		Disks: []lab.Disk{{Path: disk, Size: 256 << 30}},
		NICs:  []lab.NIC{{Network: network, Addresses: []string{NFSAddress + "/24"}}},
	})
	if err != nil {
		return err
	}
	if s.server, err = lab.StartNFS(ctx, s.guest, lab.NFSOptions{Lease: lease}); err != nil {
		return err
	}
	s.exports = map[string]*lab.Export{}
	share, err := s.export(ctx, lab.ExportOptions{Size: 4 << 30, Squash: lab.RootSquash})
	if err == nil && share != NFSShare {
		err = fmt.Errorf("the first export is %s, not %s", share, NFSShare)
	}
	return err
}

func (s *nfs) export(ctx context.Context, o lab.ExportOptions) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	export, err := s.server.Export(ctx, o)
	if err != nil {
		return "", err
	}
	s.exports[export.Path] = export
	return export.Path, nil
}

func (s *nfs) count(ctx context.Context, share string, needle []byte) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	export, ok := s.exports[share]
	if !ok {
		return "", fmt.Errorf("%s is no export", share)
	}
	n, err := export.Count(ctx, needle)
	return strconv.Itoa(n), err
}

func (s *nfs) setLease(ctx context.Context, lease time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lease < 10*time.Second || lease > time.Hour {
		return fmt.Errorf("lease of %v: the kernel takes 10s to 1h", lease)
	}
	if lease == s.server.Lease {
		return nil
	}
	s.server.Lease = lease
	return s.server.Restart(ctx)
}
