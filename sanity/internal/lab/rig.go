package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// RigOptions shape an NFSRig.
type RigOptions struct {
	NFSOptions
	// Clients are "a" and "b" when empty. The rig adds a NIC and the server's
	// name to each. Two may have one name.
	Clients []Config
}

// NFSRig is an NFS server and its clients, each a guest, on one network. Like
// real nodes, the clients share no loop devices, caches or NFS state.
type NFSRig struct {
	Network     *Network
	Server      *NFSServer
	ServerGuest *Guest   // has NFSAddress, NFSSecondAddress and NFSAddress6 on eth0
	Clients     []*Guest // 10.77.0.10 and fd77::10, then 11, and so on

	dir string
}

// BootNFSRig boots all the guests at once. That takes a while, so share a rig
// between tests, and give each its own Export.
func BootNFSRig(ctx context.Context, o RigOptions) (_ *NFSRig, err error) {
	if err := checkNFS(); err != nil {
		return nil, err
	}
	if len(o.Clients) == 0 {
		o.Clients = []Config{{Name: "a"}, {Name: "b"}}
	}
	r := &NFSRig{Clients: make([]*Guest, len(o.Clients))}
	if r.Network, err = NewNetwork(ctx); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if r.dir, err = os.MkdirTemp("", "lab"); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.bootServer(ctx, o.NFSOptions) })
	for i, c := range o.Clients {
		addresses := []string{fmt.Sprintf("10.77.0.%d/24", 10+i), fmt.Sprintf("fd77::%d/64", 10+i)}
		c.NICs = append([]NIC{{Network: r.Network, Addresses: addresses}}, c.NICs...)
		c.Hosts = append([]string{NFSAddress + " " + NFSHost}, c.Hosts...)
		group.Go(func() (err error) {
			if r.Clients[i], err = Boot(ctx, c); err != nil {
				return err
			}
			return PrepareNFSClient(ctx, r.Clients[i])
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *NFSRig) bootServer(ctx context.Context, o NFSOptions) (err error) {
	r.ServerGuest, err = Boot(ctx, Config{
		Name:  "nfs",
		Disks: []Disk{{Path: filepath.Join(r.dir, "nfs.img"), Size: nfsDiskSize}},
		NICs:  []NIC{{Network: r.Network, Addresses: []string{NFSAddress + "/24", NFSSecondAddress + "/24", NFSAddress6 + "/64"}}},
	})
	if err != nil {
		return err
	}
	r.Server, err = StartNFS(ctx, r.ServerGuest, o)
	return err
}

// Close kills the guests and removes the server's disk.
func (r *NFSRig) Close() error {
	for _, g := range append([]*Guest{r.ServerGuest}, r.Clients...) {
		if g != nil {
			g.Kill()
		}
	}
	return errors.Join(r.Network.Close(), os.RemoveAll(r.dir))
}
