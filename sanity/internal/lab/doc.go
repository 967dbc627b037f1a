// Package lab boots QEMU guests for tests that need a full kernel: NFS,
// device-mapper, power cuts and cut links. It knows nothing of the driver.
//
//	network, err := lab.NewNetwork(ctx, "10.77.0.1/24")
//	guest, err := lab.Boot(ctx, lab.Config{
//		Name:  "a",
//		Disks: []lab.Disk{{Path: image, Size: 1 << 30}},
//		NICs:  []lab.NIC{{Network: network, Addresses: []string{"10.77.0.2/24"}}},
//	})
//	defer guest.Kill()
//	out, err := guest.Run(ctx, "uname", "-r")
package lab
