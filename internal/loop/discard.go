package loop

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const discardLimit = "queue/discard_max_bytes"

// DiscardOn reports whether the device's user could free blocks of the file,
// which a scrub would then not reach.
func (d *Device) DiscardOn() bool {
	limit, err := d.sys().Int(discardLimit)
	return !d.ReadOnly() && (err != nil || limit != 0)
}

// DisableDiscard stops discards, and requests to zero a range that would
// unmap it.
func (d *Device) DisableDiscard() error {
	if d.ReadOnly() {
		return nil
	}
	if err := d.sys().Write(discardLimit, "0"); err != nil {
		return fmt.Errorf("switch off discard on %s, for which /sys must be writable: %w", d.Name, err)
	}
	if d.DiscardOn() {
		return fmt.Errorf("the kernel left discard on for %s", d.Name)
	}
	return nil
}

// DiscardStaysOff reports whether DisableDiscard is for good. Before Linux
// 6.9, whoever may write to a device can undo it with LOOP_SET_STATUS64.
func DiscardStaysOff() bool {
	var host unix.Utsname
	var major, minor int
	if unix.Uname(&host) != nil {
		return false
	}
	if _, err := fmt.Sscanf(unix.ByteSliceToString(host.Release[:]), "%d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 6 || major == 6 && minor >= 9
}
