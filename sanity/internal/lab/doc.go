// Package lab boots QEMU guests for tests that need a full kernel: NFS,
// device-mapper, power cuts and cut links. It knows nothing of the driver.
//
// A guest runs Debian's kernel, which is downloaded once into the user's cache,
// on a read-only view of the host's root. So it runs the host's programs, and
// there is no image to build. It reaches no network but the lab's, and dies with
// the process that booted it. Emulation is slow: compile on the host.
//
// # Tests inside a guest
//
// For LVM, dm-crypt, or NFS with one client, the test binary runs itself in a
// guest:
//
//	func TestMain(m *testing.M) {
//		lab.Main(m, lab.Options{
//			Tools: []string{"lvm"},
//			Prepare: func(ctx context.Context, dir string) ([]string, error) {
//				binary := filepath.Join(dir, "cleanslate")
//				err := exec.CommandContext(ctx, "go", "build", "-o", binary, "../../cmd/cleanslate").Run()
//				return []string{"CLEANSLATE_BINARY=" + binary}, err
//			},
//		})
//	}
//
// There, [StartLocalNFS] gives the guest a server of its own.
//
// # An NFS server and several clients
//
// The tests stay on the host, and each machine is a guest:
//
//	rig, err := lab.BootNFSRig(ctx, lab.RigOptions{})
//	lab.Require(t, err)
//	defer rig.Close()
//	export, err := rig.Server.Export(ctx, lab.ExportOptions{Squash: lab.RootSquash})
//	a := rig.Clients[0]
//	_, err = a.Run(ctx, "mount", "-t", "nfs", lab.NFSHost+":"+export.Path, "/mnt")
//	err = a.Command(ctx, binary, args...).Start()
//	forward, err := a.Forward(socketOnHost, "/run/csi.sock")
//	err = a.Cut(ctx)
//	found, err := export.Count(ctx, canary)
//
// # Guests of any shape
//
// Nothing here needs a test:
//
//	network, err := lab.NewNetwork(ctx, "10.77.0.1/24")
//	guest, err := lab.Boot(ctx, lab.Config{
//		Name:  "a",
//		Disks: []lab.Disk{{Path: image, Size: 1 << 30}},
//		NICs:  []lab.NIC{{Network: network, Addresses: []string{"10.77.0.2/24"}}},
//	})
//	out, err := guest.Run(ctx, "uname", "-r")
//	guest.Kill()           // a power cut
//	err = guest.Start(ctx) // on the same disk
package lab
