//go:build lab

package power

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	guestSocket    = "/run/csi.sock"
	dataSize       = 256 * rig.KiB
	filesystemSize = 512 * rig.MiB
)

// machine is a guest whose last disk holds the driver's state and its local pools.
type machine struct {
	*rig.Client
	t      *testing.T
	guest  *lab.Guest
	binary string
	log    lab.Buffer
	device string // of disk
	// The host looks at a copy, so that the guest finds the disk as the cut left it.
	disk, copy *testenv.Disk
	pools      []*pool
	settings   string // further ones for each pool, from the next boot on
}

// newMachine boots a guest that has no pool yet.
func newMachine(t *testing.T, others ...lab.Disk) *machine {
	lab.Require(t, lab.Check("mkfs.ext4"))
	o := testenv.DiskOptions{FSType: "ext4", Size: filesystemSize, Mkfs: []string{"-b", "4096", "-E", "lazy_itable_init=0"}}
	m := &machine{t: t, binary: rig.Binary(t), disk: testenv.NewDisk(t, o), copy: testenv.NewDisk(t, o), device: fmt.Sprintf("/dev/vd%c", 'a'+len(others))}
	m.disk.Unmount()
	m.copy.Unmount()
	var err error
	m.guest, err = lab.Boot(rig.Context(t), lab.Config{MemoryMiB: 768, Disks: append(others, lab.Disk{Path: m.disk.Image})})
	lab.Require(t, err)
	t.Cleanup(func() {
		m.guest.Kill()
		if log := m.log.String(); t.Failed() {
			t.Logf("the end of the driver's log:\n%s", log[max(0, len(log)-8000):])
		}
	})
	socket := filepath.Join(rig.TempDir(t), "csi.sock")
	forward, err := m.guest.Forward(socket, guestSocket)
	rig.Check(t, err)
	m.Client, err = rig.Dial(socket)
	rig.Check(t, err)
	t.Cleanup(func() { _, _ = m.Close(), forward.Close() })
	return m
}

func (m *machine) boot() {
	rig.Check(m.t, m.guest.Start(rig.Context(m.t)))
	for _, p := range m.pools {
		if p.server != nil {
			rig.Check(m.t, p.server.Recover(rig.Context(m.t)))
		}
	}
	m.startDriver()
}

func (m *machine) startDriver() {
	config := "pools:\n"
	for _, p := range m.pools {
		config += fmt.Sprintf("  - {name: %s, %s, %s}\n", p.name, p.settings, m.settings)
	}
	// QEMU translates a program anew at each address, so fixed ones are quicker.
	driver := m.guest.Command(m.t.Context(), "sh", "-ec", `
		echo 0 >/proc/sys/kernel/randomize_va_space
		modprobe -a loop ext4
		mount -t ext4 "$2" /mnt
		printf %s "$3" >/run/config.yaml
		exec "$0" serve --endpoint "unix://$1" --node-id a --state-dir /mnt/state --config /run/config.yaml`, m.binary, guestSocket, m.device, config)
	driver.Stdout, driver.Stderr = &m.log, &m.log
	rig.Check(m.t, driver.Start())
	ctx := rig.Context(m.t)
	rig.Eventually(m.t, "the driver answers", func() bool {
		select {
		case <-driver.Done():
			m.t.Fatalf("the driver does not start: %v", driver.Wait())
		default:
		}
		m.Conn.ResetConnectBackoff()
		_, err := m.Identity.Probe(ctx, &csi.ProbeRequest{})
		return err == nil
	})
}

// inspect shows a pool of a guest that is off, as its next boot will find it.
func (m *machine) inspect(p *pool, look func(rig.Pool)) {
	testenv.Run(m.t, "dd", "if="+p.image, "of="+m.copy.Image, "bs=64K", "conv=sparse", "iflag=skip_bytes,count_bytes",
		fmt.Sprint("skip=", p.offset), fmt.Sprint("count=", filesystemSize))
	m.copy.Mount()
	defer m.copy.Unmount()
	look(rig.Pool(filepath.Join(m.copy.Dir, p.dir)))
}

// wantNothingLeft is for the end of a test that has deleted all. It switches the guest off.
func (m *machine) wantNothingLeft() {
	left, err := m.guest.Shell(rig.Context(m.t), `
		grep -E ' /run/(pvc|reader)-' /proc/mounts || true
		ls /sys/block | grep -E '^(loop[0-9]{4}|dm-)' || true
		[ ! -d /mnt/state/volume-keys ] || ls -A /mnt/state/volume-keys
		[ ! -d /mnt/lvm ] || lvm lvs --noheadings lab`)
	if rig.Check(m.t, err); left != "" {
		m.t.Errorf("mounts, devices, keys or logical volumes are left:\n%s", left)
	}
	m.guest.Kill()
	for _, p := range m.pools {
		m.inspect(p, func(p rig.Pool) { rig.Check(m.t, audit.Holds(p)) })
	}
}

// keyAndHeader samples an encrypted volume of the local pool, up to its key slot.
func (m *machine) keyAndHeader(ctx context.Context, id string) (audit.Samples, error) {
	data, err := m.guest.Command(ctx, "sh", "-ec", `head -c 64K /mnt/local/cleanslate-volumes/*"$1".img; exec cat "/mnt/state/volume-keys/$0.key"`, id, rig.Token(id)).Output()
	samples := audit.Samples{}
	samples.Add(data)
	return samples, err
}

// write puts data into a published volume, and syncs nothing but that.
func (m *machine) write(ctx context.Context, v rig.Volume, target string, c audit.Canary) error {
	cmd := m.guest.Command(ctx, "sh", "-ec", `split -b 64k - "$0"; exec sync "$0"*`, target+"/"+string(c))
	if v.Kind.Raw {
		cmd = m.guest.Command(ctx, "dd", "of="+target, "bs=1M", "conv=fsync")
	}
	cmd.Stdin = bytes.NewReader(c.Bytes(dataSize))
	_, err := cmd.Output()
	return err
}

// verify reads a volume as a new pod would.
func (m *machine) verify(ctx context.Context, v rig.Volume, c audit.Canary) error {
	target := "/run/reader-" + v.Name
	if err := m.Publish(ctx, v, target); err != nil {
		return err
	}
	cmd := m.guest.Command(ctx, "sh", "-ec", `exec cat "$0"*`, target+"/"+string(c))
	if v.Kind.Raw {
		cmd = m.guest.Command(ctx, "head", "-c", fmt.Sprint(dataSize), target)
	}
	data, err := cmd.Output()
	if err != nil {
		return err
	}
	if !bytes.Equal(data, c.Bytes(dataSize)) {
		m.t.Errorf("%s volume %s has lost data that was synced", v.Kind.Name, v.ID)
	}
	return m.Unpublish(ctx, v, target)
}
