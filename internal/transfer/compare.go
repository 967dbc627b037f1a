package transfer

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/linux/replica"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Compare reads all of an End from its storage, and holds it against the stream of
// SendHashes. The error for a difference is problem.Conflict. Access times do not
// count, as reading from an NFS server changes them.
func Compare(ctx context.Context, r io.Reader, with End) error {
	in, err := newReader(r, with.Progress)
	if err != nil {
		return err
	}
	if err := checkFits(in.survey, with); err != nil {
		return err
	}
	return newSender(with, true, func(e *walk.Entry, ours frame, _ []byte) error {
		if ours.Step == stepAlive {
			return nil
		}
		theirs, err := in.next()
		if err != nil {
			return err
		}
		what := mismatch(theirs, ours)
		switch {
		case what == "":
			return nil
		case e == nil:
			return problem.Conflict.Errorf("the copy differs from the source in %s", what)
		}
		return problem.Conflict.Errorf("the copy differs from the source at %s, in %s", e, what)
	}).content(ctx, in.survey)
}

func mismatch(a, b frame) string {
	switch {
	case a.Step == stepRun || b.Step == stepRun:
		if a.Offset != b.Offset || !bytes.Equal(a.Hash, b.Hash) {
			return fmt.Sprintf("its data, at or before byte %d", max(a.Offset+a.Length, b.Offset+b.Length))
		}
	case a.Step != b.Step || a.File.Name != b.File.Name:
		return fmt.Sprintf("its entries: the source has %q where the copy has %q", a.File.Name, b.File.Name)
	case a.Again != b.Again || a.Again && a.Link != b.Link: // a source's file may have further names outside it
		return "its hard links"
	case a.Step == stepFile:
		return difference(a.File, b.File)
	}
	return ""
}

// difference names a property in which two files differ, or is "".
func difference(a, b replica.Model) string {
	switch {
	case a.Mode != b.Mode:
		return "its type or mode"
	case ownerMatters(a) && (a.UID != b.UID || a.GID != b.GID):
		return "its owner"
	case a.Size != b.Size:
		return "its size"
	case a.Target != b.Target || a.Device != b.Device:
		return "what it points to"
	case a.Modified != b.Modified:
		return "its time of modification"
	case !slices.EqualFunc(a.Attributes, b.Attributes, func(a, b replica.Attribute) bool { return a.Name == b.Name && bytes.Equal(a.Value, b.Value) }):
		return "its extended attributes"
	}
	return ""
}
