package model

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
)

type verb string

const (
	create    verb = "create"
	clone     verb = "clone" // a create with a source
	snapshot  verb = "snapshot"
	remove    verb = "delete"
	publish   verb = "publish"
	unpublish verb = "unpublish"
	expand    verb = "expand"

	// These come alone.
	write   verb = "write"
	read    verb = "read"
	list    verb = "list"
	restart verb = "restart"
)

// move is one step. What its numbers stand for depends on the state.
type move struct {
	verb          verb
	slot, variant int
}

// turn is moves that are made at once, perhaps into trouble.
type turn struct {
	moves   []move
	trouble trouble
}

// trouble lets some storage calls pass and befalls the next few.
type trouble struct {
	name         string
	after, count int
}

func (tr trouble) fault(s faults.Step) (faults.Fault, bool) {
	// A temporary file that the disk will not unlink cannot help staying.
	if s.Call == faults.Unlink && strings.Contains(s.Path, "/staging/") && tr.name != "crash" {
		return faults.Pass(), false
	}
	switch tr.name {
	case "crash":
		return faults.Kill(), true
	case "EIO":
		return faults.Fail(unix.EIO), true
	case "ENOSPC":
		return faults.Fail(unix.ENOSPC), slices.Contains([]faults.Call{faults.Create, faults.Write, faults.Mkdir, faults.Link, faults.Rename, faults.Allocate}, s.Call)
	case "short write":
		// Only files take part of a write.
		return faults.Shorten(), s.Call == faults.Write && !strings.HasPrefix(s.Path, "/sys/")
	}
	return faults.Fail(unix.EIO), s.Call == faults.Sync || s.Call == faults.SyncFS
}

// script is all that one driver goes through.
type script []turn

// GoString keeps rapid from printing every move; a failure prints the last ones.
func (s script) GoString() string { return fmt.Sprint(len(s), " turns") }

// below is uniform, as rapid's integers favour their bounds and the weights
// here keep the costly steps rare.
func below(t *rapid.T, n int) int {
	var bits int
	for range 12 {
		if bits *= 2; rapid.Bool().Draw(t, "bit") {
			bits++
		}
	}
	return bits * n >> 12
}

type weighted[T any] struct {
	weight int
	value  T
}

func pick[T any](t *rapid.T, choices []weighted[T]) T {
	var total int
	for _, c := range choices {
		total += c.weight
	}
	i, n := 0, below(t, total)
	for ; n >= choices[i].weight; i++ {
		n -= choices[i].weight
	}
	return choices[i].value
}

func scripts(steps int) *rapid.Generator[script] {
	return rapid.Custom(func(t *rapid.T) (s script) {
		for left := steps; left > 0; left -= len(s[len(s)-1].moves) {
			s = append(s, drawTurn(t, left))
		}
		return s
	})
}

func drawTurn(t *rapid.T, most int) (u turn) {
	if alone := pick(t, []weighted[verb]{{300, ""}, {70, write}, {25, read}, {15, list}, {1, restart}}); alone != "" {
		return turn{moves: []move{{alone, below(t, slots), 0}}}
	}
	for i := range min(pick(t, []weighted[int]{{5, 1}, {3, 2}, {2, 3}}), most) {
		m := move{
			pick(t, []weighted[verb]{{16, create}, {10, clone}, {6, snapshot}, {26, remove}, {14, publish}, {20, unpublish}, {6, expand}}),
			below(t, slots), below(t, 100),
		}
		switch likeness := below(t, 4); {
		case i > 0 && likeness == 0:
			m = u.moves[0]
		case i > 0 && likeness == 1:
			m.slot = u.moves[0].slot
		}
		u.moves = append(u.moves, m)
	}
	switch name := pick(t, []weighted[string]{{75, ""}, {8, "EIO"}, {5, "ENOSPC"}, {4, "short write"}, {5, "failed sync"}, {2, "crash"}}); name {
	case "":
	case "EIO", "crash":
		u.trouble = trouble{name, below(t, 1+below(t, 70)), 1 + below(t, 3)}
	default:
		u.trouble = trouble{name, below(t, 1+below(t, 12)), 1 + below(t, 3)}
	}
	return u
}
