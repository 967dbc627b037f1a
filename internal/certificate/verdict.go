package certificate

import "slices"

// FreedByTenant is the code of the blocks that a tenant freed or moved in a
// directory volume, which no later scrub can find.
const FreedByTenant = "freed-by-tenant"

// The verdicts, which answer "is the data gone?" in a few words, for people to read.
const (
	Erased      = "erased"
	ExceptFreed = "erased, except what the tenant freed earlier"
	ExceptLeft  = "erased, except blocks that it may have left behind"
	NotErased   = "released without being erased"
)

// Verdict returns one of those, unless the certificate is of a sweep or a retirement.
func (c Certificate) Verdict() string {
	switch {
	case c.Kind == KindSweep || c.Kind == KindRetirement:
		return c.poolVerdict()
	case !c.Erased():
		return NotErased
	case c.MissesFreed():
		return ExceptFreed
	// Old blocks hold only ciphertext once the key is gone.
	case !c.KeyDestroyed && c.says("moved-blocks", "replaced", "discarded-blocks", "copy-on-write", "shared-extents"):
		return ExceptLeft
	}
	return Erased
}

// Erased reports whether the data was overwritten, or its key destroyed.
func (c Certificate) Erased() bool { return c.Outcome == Scrubbed || c.Outcome == KeyDestroyed }

// MissesFreed reports whether the scrub could not reach what the tenant had freed.
func (c Certificate) MissesFreed() bool { return c.says(FreedByTenant) }

func (c Certificate) says(codes ...string) bool {
	return slices.ContainsFunc(c.MayRemain, func(r Caveat) bool { return slices.Contains(codes, r.Code) })
}

// IssuedAway reports whether the certificate was issued while its pool was away.
func (c Certificate) IssuedAway() bool { return c.says(PoolUnreached().Code) }
