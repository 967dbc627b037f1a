package devstack

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
)

// Host is all devices and mounts at one time, each filed under whatever may lead to it.
type Host struct {
	mappings map[string][]devmapper.Mapping // by token
	loops    map[string][]device            // by token, and by the name of their file
	table    []mounts.Mount
	mounts   map[string][]int // places in table, by token, by root and by device number
}

// Scan reads the kernel's tables once, for a caller that looks up many volumes.
func Scan() (*Host, error) {
	h := &Host{mappings: map[string][]devmapper.Mapping{}, loops: map[string][]device{}, mounts: map[string][]int{}}
	mappings, err := devmapper.List()
	if err != nil {
		return nil, err
	}
	for _, m := range mappings {
		for _, token := range tokensIn(m.Name) {
			h.mappings[token] = append(h.mappings[token], m)
		}
	}
	names, err := sysblock.List("loop")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		file, err := backingName(name)
		if sysblock.Gone(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, key := range slices.Compact(append(tokensIn(file), file)) {
			h.loops[key] = append(h.loops[key], device{name, file})
		}
	}
	h.table, err = mounts.Table()
	for i, m := range h.table {
		for _, key := range append(tokensIn(m.Root+" "+m.Source), m.Root, numberKey(m.Device)) {
			h.mounts[key] = append(h.mounts[key], i)
		}
	}
	return h, err
}

func numberKey(device uint64) string { return "#" + strconv.FormatUint(device, 10) }

// mountsOf returns at least the volume's mounts, in the table's order.
func (h *Host) mountsOf(s *Stack, numbers map[uint64]sysblock.Name) (found []mounts.Mount) {
	places := slices.Clone(h.mounts[s.token])
	for number := range numbers {
		places = append(places, h.mounts[numberKey(number)]...)
	}
	for _, name := range s.devices() {
		places = append(places, h.mounts["/"+string(name)]...)
	}
	slices.Sort(places)
	for _, i := range slices.Compact(places) {
		found = append(found, h.table[i])
	}
	return found
}

// tokensIn lists each part of a name that has the form of a token, once.
func tokensIn(name string) (tokens []string) {
	const length = 12
	for run := range strings.FieldsFuncSeq(name, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') }) {
		for ; len(run) >= length; run = run[1:] {
			tokens = append(tokens, run[:length])
		}
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}
