package audit

import (
	"crypto/ed25519"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// An abandon of a volume whose pool is away is kept apart from that pool's certificates.
func TestTheLatestCertificateIsTheOneThatFinishedLast(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	file := func(source string, finished int64) File {
		signed, err := certificate.Sign(certificate.Certificate{ID: "id", Finished: time.Unix(finished, 0)}, key)
		if err != nil {
			t.Fatal(err)
		}
		return File{Source: source, ID: "id", Signed: signed}
	}
	earlier, later, damaged := file("earlier", 1), file("later", 2), File{Source: "damaged", ID: "id"}
	for _, c := range []struct{ a, b, want File }{{earlier, later, later}, {later, earlier, later}, {later, damaged, damaged}} {
		if got := Latest([]File{c.a, c.b}); len(got) != 1 || got[0].Source != c.want.Source {
			t.Errorf("of %s and %s: got %+v, want %s", c.a.Source, c.b.Source, got, c.want.Source)
		}
	}
}
