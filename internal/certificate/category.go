package certificate

// Category is the term of NIST SP 800-88 that comes nearest to what was done. It
// claims no conformance: that standard is about whole media, and a volume is part of one.
type Category string

const (
	Clear      Category = "clear"
	Purge      Category = "purge"
	NoCategory Category = "none"
)

// NearestCategory follows from fields that every release has written.
func (c Certificate) NearestCategory() Category {
	switch {
	case !c.Erased() || c.AboutPool(): // a sweep leaves out what is allocated
		return NoCategory
	case c.KeyDestroyed:
		return Purge
	}
	return Clear
}

// Verification is how the driver checked its own work.
type Verification string

const (
	FullReadBack Verification = "full-read-back" // every byte that was written was read and compared
	KeyAbsent    Verification = "key-absent"     // the store has no key, and the overwritten header was read back
	NameAbsent   Verification = "name-absent"    // the data's name is gone
	Unverified   Verification = "none"
)

// VerifiedBy follows from the outcome.
func (c Certificate) VerifiedBy() Verification {
	switch c.Outcome {
	case Scrubbed:
		return FullReadBack
	case KeyDestroyed:
		return KeyAbsent
	case Removed:
		return NameAbsent
	}
	return Unverified
}

// AssuranceText is the assurance for people. Assurance grades overwrites, so its
// stored "none" would make a cryptographic erase read as a failure.
func (c Certificate) AssuranceText() string {
	if c.Outcome == KeyDestroyed {
		return "cryptographic"
	}
	return string(c.Assurance)
}
