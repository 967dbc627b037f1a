// Package devstack finds the devices and mounts that one volume has on this host, makes
// its mappings, and removes the devices that are no longer needed. It keeps no state: it reads sysfs and
// the mount table, which answer even when a server is down. It knows a volume only by
// the token in its names.
//
// From the bottom up, a volume has the loop device that carries its lock, and
// perhaps beside it a logical volume; then a linear mapping, and beside it any cuts;
// then perhaps a crypt mapping; then a read-only loop device for each read-only raw target.
package devstack

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
)

// Stack is one volume's devices and mounts on this host, as Find saw them.
type Stack struct {
	Lock    string // the loop device that carries the lock, or ""
	Targets []Target
	// Foreign lists loop devices that someone else put on the volume's file.
	// They carry no lock, and are never used or detached.
	Foreign []string

	LogicalVolume sysblock.Name // if it is active

	token  string
	lvName string
	crypt  sysblock.Name
	linear devmapper.Mapping
	cuts   []devmapper.Mapping
	locks  []device // Lock first; more only while a stale one is being removed
	views  []device
}

// Target is a place where the volume is mounted.
type Target struct {
	Path     string
	ReadOnly bool
	Device   sysblock.Name // what is mounted; "" for a directory volume
	Options  []string      // of the filesystem
}

// device is a loop device and the base name of its file.
type device struct {
	name sysblock.Name
	file string
}

var (
	tokenForm = regexp.MustCompile(`^[0-9a-f]{12}$`)
	givenName = regexp.MustCompile(`([0-9a-f]{12})(\.img|\.lock)?$`)
)

// carries reports whether a file name belongs to the volume with this token. In a name
// that the driver made only the end counts, since the tenant chose the rest.
func carries(name, token string) bool {
	if !strings.Contains(name, token) {
		return false
	}
	given := givenName.FindStringSubmatch(name)
	return given == nil || given[1] == token
}

// Find looks a volume up by its token.
func Find(token string) (*Stack, error) {
	h, err := Scan()
	if err != nil {
		return nil, err
	}
	return h.Find(token)
}

// Find looks a volume up in what Scan saw. Its cost does not grow with the other volumes.
func (h *Host) Find(token string) (*Stack, error) {
	if !tokenForm.MatchString(token) {
		return nil, fmt.Errorf("%q is not a volume's token", token)
	}
	s := &Stack{token: token}
	s.findMappings(h.mappings[token])
	s.findLoops(h)
	numbers, err := s.numbers()
	if err != nil {
		return nil, err
	}
	s.Targets = s.targetsIn(h.mountsOf(s, numbers), numbers)
	return s, nil
}

func (s *Stack) findMappings(mappings []devmapper.Mapping) {
	for _, m := range mappings {
		switch {
		case m.Name == MappingName(s.token) && !m.IsOurs():
			s.crypt = m.Device
		case m.Name == MappingName(s.token), m.Name == underName(s.token):
			s.linear = m
		case strings.HasPrefix(m.Name, cutPrefix(s.token)):
			s.cuts = append(s.cuts, m)
		case m.IsLogicalVolume() && strings.HasSuffix(m.Name, "_"+s.token):
			s.LogicalVolume, s.lvName = m.Device, m.Name
		}
	}
}

func (s *Stack) findLoops(h *Host) {
	for _, d := range h.loops[s.token] {
		switch {
		case !carries(d.file, s.token):
		case !loop.Ours(string(d.name)):
			s.Foreign = append(s.Foreign, string(d.name))
		case d.name.Is("loop/autoclear"):
			s.locks = append(s.locks, d)
		default:
			s.locks = slices.Insert(s.locks, 0, d)
		}
	}
	if len(s.locks) > 0 {
		s.Lock = string(s.locks[0].name)
	}
	for _, lower := range s.devices() {
		for _, d := range h.loops[string(lower)] {
			if loop.Ours(string(d.name)) && d.name.Is("ro") {
				s.views = append(s.views, d)
			}
		}
	}
}

// backingName leaves out the directory, which the kernel forgets when the
// mount namespace that opened the file ends.
func backingName(name sysblock.Name) (string, error) {
	file, err := name.Read("loop/backing_file")
	return path.Base(strings.TrimSuffix(file, " (deleted)")), err
}

// devices lists the volume's own devices, from the top of the stack down.
func (s *Stack) devices() []sysblock.Name {
	var names []sysblock.Name
	for _, d := range s.views {
		names = append(names, d.name)
	}
	for _, m := range s.cuts {
		names = append(names, m.Device)
	}
	names = append(names, s.crypt, s.linear.Device, s.LogicalVolume)
	for _, d := range s.locks {
		names = append(names, d.name)
	}
	return slices.DeleteFunc(names, func(n sysblock.Name) bool { return n == "" })
}

// numbers maps device numbers to the volume's devices that still exist.
func (s *Stack) numbers() (map[uint64]sysblock.Name, error) {
	numbers := map[uint64]sysblock.Name{}
	for _, name := range s.devices() {
		if number, err := name.Number(); err == nil {
			numbers[number] = name
		} else if !sysblock.Gone(err) {
			return nil, err
		}
	}
	return numbers, nil
}

func (s *Stack) targetsIn(table []mounts.Mount, numbers map[uint64]sysblock.Name) []Target {
	devices := s.devices()
	var targets []Target
	for _, m := range table {
		t := Target{Path: m.Path, ReadOnly: m.ReadOnly, Device: numbers[m.Device], Options: m.Options}
		node := sysblock.Name(strings.TrimPrefix(m.Root, "/"))
		switch {
		case t.Device != "":
		case strings.HasSuffix(m.FSType, "tmpfs") && slices.Contains(devices, node):
			t.Device = node
		case s.within(m.Root):
		case strings.HasPrefix(m.FSType, "nfs") && s.within(m.Source):
		default:
			continue
		}
		targets = append(targets, t)
	}
	return targets
}

// within reports whether a path leads to or through the volume's directory.
func (s *Stack) within(p string) bool {
	for part := range strings.SplitSeq(p, "/") {
		if carries(part, s.token) && strings.Contains(part, "_"+s.token) {
			return true
		}
	}
	return false
}

// At returns the volume's topmost mount at a path, if it has one.
func (s *Stack) At(target string) (Target, bool) {
	target = mounts.Canonical(target)
	for _, t := range slices.Backward(s.Targets) {
		if t.Path == target {
			return t, true
		}
	}
	return Target{}, false
}

// Adopt adds m to the targets, if it could be the mount of a directory volume that was
// renamed. The mount table no longer shows the token of such a directory, so the
// caller must know that the mount is this volume's.
func (s *Stack) Adopt(m mounts.Mount) {
	hasDevice := s.LogicalVolume != "" || slices.ContainsFunc(s.locks, func(d device) bool { return strings.HasSuffix(d.file, ".img") })
	if !hasDevice && (m.Root != "/" || strings.HasPrefix(m.FSType, "nfs")) {
		s.Targets = append(s.Targets, Target{Path: m.Path, ReadOnly: m.ReadOnly, Options: m.Options})
	}
}

// Views lists the read-only loop devices that are stacked on the volume.
func (s *Stack) Views() []string {
	var names []string
	for _, d := range s.views {
		names = append(names, string(d.name))
	}
	return names
}

// OpenLock opens the lock's device. The error matches os.ErrNotExist if that
// has gone since Find, or its number has passed to another volume.
func (s *Stack) OpenLock() (*loop.Device, error) {
	if len(s.locks) == 0 {
		return nil, fmt.Errorf("the volume has no loop device: %w", os.ErrNotExist)
	}
	return s.open(s.locks[0])
}

func (s *Stack) open(d device) (*loop.Device, error) {
	opened, err := loop.Open(string(d.name))
	if err != nil {
		return nil, err
	}
	if !s.attached(d) {
		opened.Close()
		return nil, fmt.Errorf("%s now serves another file: %w", d.name, os.ErrNotExist)
	}
	return opened, nil
}

func (s *Stack) attached(d device) bool {
	file, err := backingName(d.name)
	return err == nil && (file == d.file || carries(file, s.token))
}
