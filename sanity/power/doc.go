// Package power cuts a guest's power while the driver is busy, boots it again
// on the same disk, and checks what the disk holds. It needs the build tag lab.
package power
