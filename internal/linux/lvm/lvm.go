// Package lvm runs the lvm program to manage thick logical volumes in one volume
// group. It knows nothing of the driver's volumes, or of when one may be removed.
package lvm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/linux/tool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Override the host's settings: do not wait for udev, do not scan tenants' data for
// physical volumes, and do not discard freed extents.
const settings = "activation{udev_sync=0 udev_rules=0 monitoring=0} " +
	"devices{obtain_device_list_from_udev=0 scan_lvs=0 issue_discards=0}"

// Group is a volume group as it was when it was read.
type Group struct {
	Name       string `json:"vg_name"`
	UUID       string `json:"vg_uuid"`
	Free       int64  `json:"vg_free,string"`
	ExtentSize int64  `json:"vg_extent_size,string"`
}

// Volume is a logical volume as it was when it was read.
type Volume struct {
	Name       string `json:"lv_name"`
	UUID       string `json:"lv_uuid"`
	Size       int64  `json:"lv_size,string"`
	Attributes string `json:"lv_attr"`
	TagList    string `json:"lv_tags"`
}

// Tags lists the volume's tags.
func (v Volume) Tags() []string { return strings.Split(v.TagList, ",") }

// Plain reports whether a write replaces the only copy, or all of them. It does
// not once someone has added a snapshot or a cache, or made the volume thin.
func (v Volume) Plain() bool { return strings.IndexAny(v.Attributes, "-rm") == 0 }

func run(ctx context.Context, command string, args ...string) ([]byte, error) {
	// If interrupted, lvm could leave a device suspended.
	return tool.Command{Name: "lvm", Args: append([]string{command, "--config", settings}, args...), Outlives: true}.Run(ctx)
}

func report[Row any](ctx context.Context, command, fields, of string, flags ...string) ([]Row, error) {
	args := append(flags, "--reportformat=json", "--units=b", "--nosuffix", "--options="+fields)
	if of != "" {
		args = append(args, "--", of)
	}
	out, err := run(ctx, command, args...)
	if err != nil {
		return nil, problem.Unavailable.Errorf("cannot read %s: check that its disks are attached to this node: %w", cmp.Or(of, "the volume group"), err)
	}
	var parsed struct{ Report []map[string][]Row }
	if err := json.Unmarshal(out, &parsed); err != nil {
		return nil, fmt.Errorf("read the output of lvm %s: %w", command, err)
	}
	// Output that lacks the table must not be taken for an empty table.
	if len(parsed.Report) == 1 {
		for _, rows := range parsed.Report[0] {
			return rows, nil
		}
	}
	return nil, fmt.Errorf("lvm %s printed no report", command)
}

// Read looks a group up.
func Read(ctx context.Context, name string) (Group, error) {
	groups, err := report[Group](ctx, "vgs", "vg_name,vg_uuid,vg_free,vg_extent_size", name)
	if err != nil {
		return Group{}, err
	}
	if len(groups) != 1 {
		return Group{}, problem.Unavailable.Errorf("%d volume groups are called %s, where there must be one", len(groups), name)
	}
	return groups[0], nil
}

// Volumes lists the group's logical volumes.
func (g Group) Volumes(ctx context.Context) ([]Volume, error) {
	return report[Volume](ctx, "lvs", "lv_name,lv_uuid,lv_size,lv_attr,lv_tags", g.Name)
}

// Round rounds size up to whole extents.
func (g Group) Round(size int64) int64 {
	return (size + g.ExtentSize - 1) / g.ExtentSize * g.ExtentSize
}

func (g Group) path(name string) string { return g.Name + "/" + name }

// Create makes an active volume without zeroing its extents. The host does not activate it at boot.
func (g Group) Create(ctx context.Context, name string, size int64, tags ...string) (Volume, error) {
	return g.create(ctx, name, size, tags)
}

func (g Group) create(ctx context.Context, name string, size int64, tags []string, extents ...string) (Volume, error) {
	args := []string{"--yes", "--type=linear", "--zero=n", "--wipesignatures=n", "--setactivationskip=y",
		"--ignoreactivationskip", "--name=" + name, "--size=" + bytes(size)}
	for _, tag := range tags {
		args = append(args, "--addtag="+tag)
	}
	if _, err := run(ctx, "lvcreate", slices.Concat(args, []string{g.Name}, extents)...); err != nil {
		return Volume{}, orNoSpace(err)
	}
	volumes, err := g.Volumes(ctx)
	if err != nil {
		return Volume{}, err
	}
	i := slices.IndexFunc(volumes, func(v Volume) bool { return v.Name == name })
	if i < 0 {
		return Volume{}, fmt.Errorf("logical volume %s went as soon as it was made", g.path(name))
	}
	return volumes[i], nil
}

// noRoom matches lvm's ways to say that a group lacks extents, or room in its metadata.
var noRoom = regexp.MustCompile(`(?i)insufficient (free|suitable)|not allocatable|no specified PVs have space|maximum number of logical volumes|exceeds maximum metadata size|too large for circular buffer`)

func orNoSpace(err error) error {
	if err != nil && noRoom.MatchString(err.Error()) {
		return problem.NoSpace.Errorf("%w", err)
	}
	return err
}

// Activate returns a volume's device, and activates the volume if needed.
func (g Group) Activate(ctx context.Context, v Volume) (sysblock.Name, error) {
	if device, err := g.device(v); err != nil || device != "" {
		return device, err
	}
	if _, err := run(ctx, "lvchange", "--activate=y", "--ignoreactivationskip", g.path(v.Name)); err != nil {
		return "", err
	}
	device, err := g.device(v)
	if err == nil && device == "" {
		err = problem.Refused.Errorf("lvm did not activate %s: check activation/volume_list in lvm.conf", g.path(v.Name))
	}
	return device, err
}

func (g Group) device(v Volume) (sysblock.Name, error) {
	mappings, err := devmapper.List()
	for _, m := range mappings {
		if m.UUID == "LVM-"+strings.ReplaceAll(g.UUID+v.UUID, "-", "") {
			return m.Device, nil
		}
	}
	return "", err
}

// Refresh makes an active volume's device agree with the group's metadata.
func (g Group) Refresh(ctx context.Context, v Volume) error {
	_, err := run(ctx, "lvchange", "--refresh", g.path(v.Name))
	return err
}

// Absorb removes donor and extends v by exactly its extents, or fails if
// someone takes one of them in between.
func (g Group) Absorb(ctx context.Context, v, donor Volume) error {
	segments, err := report[struct {
		Ranges string `json:"seg_pe_ranges"`
	}](ctx, "lvs", "seg_pe_ranges", g.path(donor.Name))
	if err != nil {
		return err
	}
	var ranges []string
	for _, s := range segments {
		ranges = append(ranges, strings.Fields(s.Ranges)...)
	}
	if len(ranges) == 0 {
		return fmt.Errorf("lvm names no extents of %s", g.path(donor.Name))
	}
	if err := g.Remove(ctx, donor); err != nil {
		return err
	}
	args := []string{"--alloc=normal", "--size=" + bytes(v.Size+donor.Size), g.path(v.Name)}
	_, err = run(context.WithoutCancel(ctx), "lvextend", append(args, ranges...)...)
	return orNoSpace(err)
}

// Untag takes a tag off a volume.
func (g Group) Untag(ctx context.Context, v Volume, tag string) error {
	_, err := run(ctx, "lvchange", "--deltag="+tag, g.path(v.Name))
	return err
}

// Remove frees a volume's extents without overwriting them.
func (g Group) Remove(ctx context.Context, v Volume) error {
	_, err := run(ctx, "lvremove", "--yes", g.path(v.Name))
	return err
}

func bytes(size int64) string { return strconv.FormatInt(size, 10) + "b" }
