// Package media describes, for a certificate, the disks or the export that data
// lay on. It reads sysfs and the mount table, and leaves out what those do not
// say. It knows no pools and no volumes.
package media

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
)

// Export describes an NFS export. Its disks cannot be seen from a client.
func Export(server, path string) []certificate.Medium {
	return []certificate.Medium{{Type: "nfs", Server: server, Export: path}}
}

// OfDevice describes the disks beneath a block device, such as "dm-3".
func OfDevice(name string) []certificate.Medium { return disksBeneath("/sys/class/block/" + name) }

// Under describes what the filesystem of an absolute path lies on.
func Under(path string) []certificate.Medium {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return nil
	}
	if unix.Major(st.Dev) != 0 {
		return disksBeneath(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Dev), unix.Minor(st.Dev)))
	}
	switch m := mountOf(path); m.FSType {
	case "nfs", "nfs4":
		server, export, _ := strings.Cut(m.Source, ":/")
		return Export(strings.Trim(server, "[]"), "/"+export)
	case "btrfs": // it may span several devices, and its mount names one
		source, _ := filepath.EvalSymlinks(m.Source)
		if own, _ := filepath.Glob("/sys/fs/btrfs/*/devices/" + filepath.Base(source)); source != "" && len(own) == 1 {
			all, _ := filepath.Glob(filepath.Dir(own[0]) + "/*")
			return disksBeneath(all...)
		}
	}
	return nil
}

func mountOf(path string) mounts.Mount {
	table, _ := mounts.Table()
	return mounts.Holding(table, path)
}

// disksBeneath follows partitions, RAID and the device mapper down to whole disks.
// It takes directories of sysfs.
func disksBeneath(devices ...string) (disks []certificate.Medium) {
	for _, dir := range devices {
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil {
			continue
		}
		if read(dir, "partition") != "" {
			dir = filepath.Dir(dir)
		}
		if lower, _ := filepath.Glob(dir + "/slaves/*"); len(lower) > 0 {
			disks = append(disks, disksBeneath(lower...)...)
		} else {
			disks = append(disks, describe(dir))
		}
	}
	slices.SortFunc(disks, func(a, b certificate.Medium) int { return cmp.Compare(a.Device, b.Device) })
	return slices.Compact(disks)
}

func describe(dir string) certificate.Medium {
	m := certificate.Medium{
		Type: "non-rotational", Device: filepath.Base(dir), Vendor: read(dir, "device/vendor"), Model: read(dir, "device/model"),
		Serial: cmp.Or(read(dir, "device/serial"), read(dir, "serial"), scsiSerial(dir)),
	}
	if strings.HasPrefix(m.Vendor, "0x") { // a virtio disk gives a bus number here
		m.Vendor = ""
	}
	if strings.HasPrefix(m.Device, "loop") {
		m.Type = "loop"
	} else if read(dir, "queue/rotational") == "1" {
		m.Type = "rotational"
	}
	return m
}

// scsiSerial reads the page in which a SCSI or SATA disk gives its serial number.
func scsiSerial(dir string) string {
	const header = 4
	page, _ := os.ReadFile(filepath.Join(dir, "device/vpd_pg80"))
	return trim(page[min(header, len(page)):])
}

func read(dir, attribute string) string {
	text, _ := os.ReadFile(filepath.Join(dir, attribute))
	return trim(text)
}

func trim(text []byte) string { return fmt.Sprintf("%.128s", strings.Trim(string(text), " \n\x00")) }
