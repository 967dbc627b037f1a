package record

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// ID names one life of one volume: cs1-<pool identity>-<hash of the name>-<token>.
// It holds no path, and a later volume of the same name gets another token.
type ID struct {
	pool, hash, token string
}

const tokenBytes = 6

var (
	ourPrefix = regexp.MustCompile(`^cs[0-9]+-`)
	idForm    = regexp.MustCompile(`^cs1-([0-9a-f]{16})-([0-9a-f]{32})-([0-9a-f]{12})$`)
	// idRemains matches what a typing or copying mistake leaves of an id: its start, or all the rest.
	idRemains = regexp.MustCompile(`(?i)^\s*cs1-|[0-9a-f]{16}-[0-9a-f]{32}-[0-9a-f]{12}`)
)

// ParseID returns problem.NotFound for text that was never one of our ids. A
// damaged id is problem.Invalid, because the volume that it meant may still exist.
func ParseID(s string) (ID, error) {
	if m := idForm.FindStringSubmatch(s); m != nil {
		return ID{m[1], m[2], m[3]}, nil
	}
	if prefix := ourPrefix.FindString(s); prefix != "" && prefix != "cs1-" {
		return ID{}, problem.Refused.Errorf("volume id %.128q has a version that this release does not know: upgrade cleanslate", s)
	}
	if idRemains.MatchString(s) {
		return ID{}, problem.Invalid.Errorf("%.128q is a damaged id, as a whole one is cs1- and then 16, 32 and 12 lower-case hexadecimal digits: use the id that `cleanslate volumes -o json` lists", s)
	}
	return ID{}, problem.NotFound.Errorf("%.128q is not the id of a cleanslate volume", s)
}

// NewID makes the id of a new volume or snapshot.
func NewID(poolIdentity string, kind Kind, name string) ID {
	token := make([]byte, tokenBytes)
	_, _ = rand.Read(token) // documented never to fail
	return ID{poolIdentity, KeyOf(kind, name), hex.EncodeToString(token)}
}

// RecycledID is the same each time for one claim's use of one PV.
func RecycledID(poolIdentity string, r Record) ID {
	return ID{poolIdentity, r.key(), KeyOf("token", r.key())[:2*tokenBytes]}
}

// KeyOf returns the key of the record of a name.
func KeyOf(kind Kind, name string) string {
	sum := sha256.Sum256([]byte(string(kind) + "/" + name))
	return hex.EncodeToString(sum[:16])
}

// IDsOf returns a quick test for the ids that are among names, or that show the key of
// one of them. The id of a recycled PV does not show its name.
func IDsOf(names []string) func(id string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[name], wanted[KeyOf(KindVolume, name)], wanted[KeyOf(KindSnapshot, name)] = true, true, true
	}
	const keyStart, keyEnd = len("cs1-") + 16 + 1, len("cs1-") + 16 + 1 + 32
	return func(id string) bool { return wanted[id] || len(id) > keyEnd && wanted[id[keyStart:keyEnd]] }
}

var generatedName = regexp.MustCompile(`-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// IsUniqueName reports whether name is an id, or ends in a UID as Kubernetes' generated
// names do. A name that someone chose may also be a claim's, or a recycled PV's.
func IsUniqueName(name string) bool {
	_, err := ParseID(name)
	return err == nil || generatedName.MatchString(name)
}

func (id ID) String() string {
	if id.IsZero() {
		return ""
	}
	return "cs1-" + id.pool + "-" + id.hash + "-" + id.token
}

// IsZero reports whether id names nothing.
func (id ID) IsZero() bool { return id == ID{} }

// PoolIdentity is the identity of the pool that holds the volume.
func (id ID) PoolIdentity() string { return id.pool }

// Key is the hash of the name, under which the pool keeps the record.
func (id ID) Key() string { return id.hash }

// Token is the random part, by which files and devices are matched to a volume.
func (id ID) Token() string { return id.token }

func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

var (
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9.-]+`)
	tokenInName  = regexp.MustCompile(`_[0-9a-f]{12}`)
	tokenAtEnd   = regexp.MustCompile(tokenInName.String() + `$`)
)

// HasToken reports whether name may be that of a volume's data, also during its scrub.
func HasToken(name string) bool { return tokenInName.MatchString(name) }

// EndsInToken reports whether name ends as that of a volume or its device does.
func EndsInToken(name string) bool { return tokenAtEnd.MatchString(name) }

// NameOnDisk lets a storage admin find a volume.
func NameOnDisk(id ID, name string, claim Claim) string {
	parts := []string{name}
	if claim.Namespace != "" && claim.Name != "" {
		parts = []string{claim.Namespace, claim.Name}
	}
	for i, part := range parts {
		part = strings.TrimLeft(unsafeInName.ReplaceAllString(part, "-"), ".-")
		if part == "" {
			part = "volume"
		}
		parts[i] = part[:min(len(part), 63)]
	}
	return strings.Join(append(parts, id.token), "_")
}

// ClaimInName returns the claim that a name on disk shows, perhaps shortened, if it shows one.
func ClaimInName(name string) Claim {
	if parts := strings.Split(name, "_"); len(parts) == 3 {
		return Claim{Namespace: parts[0], Name: parts[1]}
	}
	return Claim{}
}

// TokenIn finds the token in a name on disk.
func TokenIn(name string) string {
	name = strings.TrimSuffix(name, ImageSuffix)
	return name[strings.LastIndexByte(name, '_')+1:]
}
