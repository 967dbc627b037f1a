package record

import (
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Overwritten is the result of a finished scrub of files.
func Overwritten(c Checkpoint) Result {
	r := Result{Outcome: certificate.Scrubbed, Assurance: certificate.InPlace, Method: certificate.Pattern}
	if slices.ContainsFunc(c.Caveats, CaveatCode.RulesOutInPlace) {
		r.Assurance = certificate.Logical
	}
	return r
}

// FreedByTenant is what may remain of any files that a tenant could change itself.
func FreedByTenant() certificate.Caveat {
	return certificate.Caveat{Code: certificate.FreedByTenant,
		Text: "Blocks that had left the files before the scrub were not overwritten. That happens whenever a tenant deletes, replaces or truncates a file; punches out, zeroes, collapses or clones over a part of one; or rewrites or defragments it in a way that moves its data to new blocks."}
}

// Removed is the result of erase: remove.
func Removed() Result {
	return Result{Outcome: certificate.Removed, Assurance: certificate.None, Method: certificate.Unlink, MayRemain: []certificate.Caveat{{
		Code: "not-overwritten", Text: "The data was unlinked, not overwritten: it stays on the storage until its blocks are used again.",
	}}}
}

// Missing is the result when the pool is there and the data is not.
func Missing() Result {
	return Result{Outcome: certificate.Missing, Assurance: certificate.None, Method: certificate.Nothing, MayRemain: []certificate.Caveat{{
		Code: "not-found", Text: "The data was not where it belonged: it may have been moved, or deleted without a scrub.",
	}}}
}

// Abandoned is the result when an operator gives up.
func Abandoned(reason string) Result {
	return Result{Outcome: certificate.Abandoned, Assurance: certificate.None, Method: certificate.Nothing, Reason: reason, MayRemain: []certificate.Caveat{{
		Code: "abandoned", Text: "The scrub did not finish: what it had not reached is still on the storage.",
	}}}
}

// Certificate states what the record of a verified volume says.
func (r Record) Certificate(poolName string) certificate.Certificate {
	s := r.Scrub
	c := certificate.Certificate{
		ID: r.ID.String(), Kind: string(r.Kind), Volume: r.Name, Installation: r.Installation,
		Namespace: r.Claim.Namespace, Claim: r.Claim.Name, ClaimUID: r.Claim.UID,
		Pool: poolName, Node: s.Node, Backing: r.Spec.Backing, SizeBytes: r.Size, ImportedFrom: r.Imported, UnusedCopyOf: r.Move.From,
		Created: r.Created, Started: s.Started, Finished: s.Updated,
		Outcome: s.Result.Outcome, Assurance: s.Result.Assurance, Method: s.Result.Method,
		KeyDestroyed: s.Result.KeyDestroyed, Reason: s.Result.Reason,
		// A checkpoint counts only what was both overwritten and read back.
		FilesOverwritten: s.Checkpoint.Files, FilesVerified: s.Checkpoint.Files,
		BytesOverwritten: s.Checkpoint.Bytes, BytesVerified: s.Checkpoint.Bytes,
		MayRemain: slices.Clone(s.Result.MayRemain),
	}
	if r.Foreign.Server != "" {
		c.Location = r.Foreign.Server + ":" + r.Foreign.Path
	}
	for _, caveat := range s.Checkpoint.Caveats {
		c.MayRemain = append(c.MayRemain, certificate.Caveat{Code: string(caveat), Text: caveat.Explain()})
	}
	if c.Outcome == certificate.Scrubbed {
		c.MayRemain = append(c.MayRemain, certificate.Caveat{Code: "upkeep",
			Text: "Only the blocks that the volume had at its delete were overwritten. If an administrator or a scheduled job had defragmented, copied, moved or restored it before, the blocks that it left and the copies were not. The driver cannot always tell whether that happened."})
	}
	c.MayRemain = append(c.MayRemain, certificate.BeyondReach())
	return c
}

// CertifiedBy tells the certificate of this scrub from that of another, which
// ended the volume before a backup brought it back. A verified record keeps
// these fields, so a repeat finds its own.
func (s Scrub) CertifiedBy(c certificate.Certificate) bool {
	return c.Started.Equal(s.Started) && c.Finished.Equal(s.Updated) && c.Outcome == s.Result.Outcome
}
