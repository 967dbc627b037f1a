package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// state is the whole model: the volumes and snapshots that are live, by name.
type state map[string]thing

type thing struct {
	rig.Volume
	isSnapshot bool
	source     string
	content    []audit.Canary // one for each write
	published  [targets]bool
}

const targets = 2

func (t thing) inUse() bool { return t.published != [targets]bool{} }

func (s state) byID(id string) (thing, bool) {
	for _, t := range s {
		if t.ID == id {
			return t, true
		}
	}
	return thing{}, false
}

func (s state) with(t thing) state {
	s = maps.Clone(s)
	s[t.Name] = t
	return s
}

// call is a CSI call and its answer.
type call struct {
	verb     verb
	subject  thing // what it is about, or is to be made
	target   int
	restores bool // its source is a snapshot

	code codes.Code
	made string // the id in the answer
	err  error
}

func (c call) String() string {
	t := c.subject
	return fmt.Sprintf("<%s %s %s (%s, %d bytes, from %q) at %d: %s %s>",
		c.verb, t.Name, rig.Token(t.ID), t.Kind.Name, t.Size, rig.Token(t.source), c.target, c.code, cmp.Or(rig.Token(c.made), status.Convert(c.err).Message()))
}

// after is what a call must answer, and the state that it leaves.
func (s state) after(c call) (codes.Code, state) {
	if c.verb == create || c.verb == snapshot {
		return s.afterMaking(c)
	}
	t, live := s.byID(c.subject.ID)
	switch {
	case !live && (c.verb == remove || c.verb == unpublish):
		return codes.OK, s
	case !live, c.verb == expand && !t.published[c.target]:
		return codes.NotFound, s
	case c.verb == remove && t.inUse():
		return codes.FailedPrecondition, s
	case c.verb == remove:
		s = maps.Clone(s)
		delete(s, t.Name)
		return codes.OK, s
	case c.verb == expand:
		t.Size = max(t.Size, c.subject.Size)
	default:
		t.published[c.target] = c.verb == publish
	}
	return codes.OK, s.with(t)
}

func (s state) afterMaking(c call) (codes.Code, state) {
	t := c.subject
	if have, exists := s[t.Name]; exists {
		if have.source != t.source || !t.isSnapshot && (have.Kind.Name != t.Kind.Name || have.Size < t.Size) {
			return codes.AlreadyExists, s
		} else if c.code == codes.OK && c.made != have.ID {
			return codes.Unknown, s // no answer fits: one name has two volumes
		}
		return codes.OK, s
	}
	if t.source != "" {
		from, live := s.byID(t.source)
		switch {
		case !live:
			return codes.NotFound, s
		case !t.isSnapshot && t.Size < from.Size:
			return codes.OutOfRange, s
		case from.inUse():
			return codes.FailedPrecondition, s
		case t.isSnapshot:
			t.Size = from.Size
		}
		t.content = slices.Clip(from.content)
	}
	t.ID = c.made
	return codes.OK, s.with(t)
}

// rivals are different calls that need the same volume.
func rivals(a, b call) bool {
	return a.subject.Name == b.subject.Name && (a.verb != b.verb || a.verb == create || a.verb == snapshot) ||
		a.subject.source != "" && a.subject.source == b.subject.ID || b.subject.source != "" && b.subject.source == a.subject.ID
}

// outcomes gives the state after each order of the calls that explains their answers.
func (s state) outcomes(calls []call) []state {
	var ordered []call
	for i, c := range calls {
		// What a rival has half done may be a reason to refuse, but to change nothing.
		hasRival := slices.ContainsFunc(slices.Delete(slices.Clone(calls), i, i+1), func(other call) bool { return rivals(c, other) })
		if !hasRival || c.code != codes.FailedPrecondition && c.code != codes.AlreadyExists {
			ordered = append(ordered, c)
		}
	}
	return s.inAnyOrder(ordered)
}

func (s state) inAnyOrder(calls []call) (all []state) {
	if len(calls) == 0 {
		return []state{s}
	}
	for i, c := range calls {
		if code, next := s.after(c); code == c.code {
			all = append(all, next.inAnyOrder(slices.Delete(slices.Clone(calls), i, i+1))...)
		}
	}
	return all
}
