package devstack

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
)

const mostUsers = 8

// Users describes what keeps the volume busy. It looks at every process, so use it
// only for error messages.
func (s *Stack) Users() string {
	var users []string
	for _, t := range s.Targets {
		users = append(users, "mounted at "+t.Path)
	}
	for _, name := range s.Foreign {
		users = append(users, fmt.Sprintf("attached to /dev/%s by someone else", name))
	}
	users = append(users, s.stacked()...)
	users = append(users, s.processes()...)
	switch {
	case len(users) == 0:
		return "held by a process or mount namespace that cannot be seen from here"
	case len(users) > mostUsers:
		users = append(users[:mostUsers], fmt.Sprintf("and %d more", len(users)-mostUsers))
	}
	return strings.Join(users, "; ")
}

// stacked finds devices that others have stacked on ours.
func (s *Stack) stacked() (users []string) {
	own := s.devices()
	for _, name := range own {
		for _, holder := range name.Holders() {
			if !slices.Contains(own, holder) {
				label, _ := holder.Read("dm/name")
				uuid, _ := holder.Read("dm/uuid")
				users = append(users, heldBy(name, holder, label, uuid))
			}
		}
	}
	loops, _ := sysblock.List("loop")
	for _, name := range loops {
		if file, _ := backingName(name); slices.Contains(own, sysblock.Name(file)) && !slices.Contains(own, name) {
			users = append(users, fmt.Sprintf("/dev/%s is held by %s", file, name.Path()))
		}
	}
	return users
}

func heldBy(device, holder sysblock.Name, label, uuid string) string {
	text := fmt.Sprintf("%s is held by %s", device.Path(), strings.TrimSpace(holder.Path()+" "+label))
	if strings.HasPrefix(uuid, "LVM-") { // by device, as a tenant can give its group the name of the host's
		text += fmt.Sprintf(", which the node's LVM has activated: run `vgchange -an --devices %s` there", device.Path())
	}
	return text
}

// processes finds the processes that use the volume. It reads only links and mount
// tables, because a stat of an open file could hang.
func (s *Stack) processes() (users []string) {
	entries, _ := os.ReadDir("/proc")
	ownNamespace, _ := os.Readlink("/proc/self/ns/mnt")
	seen := map[string]bool{ownNamespace: true}
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err != nil {
			continue
		}
		dir := "/proc/" + e.Name()
		command, _ := os.ReadFile(dir + "/comm")
		who := fmt.Sprintf("process %s (%q)", e.Name(), strings.TrimSpace(string(command)))
		if what := s.openIn(dir); what != "" {
			users = append(users, fmt.Sprintf("%s has %s open", who, what))
		}
		namespace, err := os.Readlink(dir + "/ns/mnt")
		if err != nil || seen[namespace] {
			continue
		}
		seen[namespace] = true
		text, _ := os.ReadFile(dir + "/mountinfo")
		table, _ := mounts.Parse(string(text))
		numbers, _ := s.numbers()
		if targets := s.targetsIn(table, numbers); len(targets) > 0 {
			users = append(users, fmt.Sprintf("mounted at %s in the mount namespace of %s", targets[0].Path, who))
		}
	}
	return users
}

// openIn names a part of the volume that a process has open. It never reveals the name
// of a tenant's file.
func (s *Stack) openIn(process string) string {
	own := s.devices()
	descriptors, _ := os.ReadDir(process + "/fd")
	for _, fd := range descriptors {
		file, _ := os.Readlink(process + "/fd/" + fd.Name())
		if name := sysblock.Name(path.Base(file)); slices.Contains(own, name) {
			return name.Path()
		}
		if s.within(file) {
			return "the volume's data"
		}
	}
	return ""
}
