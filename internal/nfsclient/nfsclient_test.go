package nfsclient

import (
	"path/filepath"
	"testing"
)

func TestAnIdentityStaysWithItsFirstNode(t *testing.T) {
	file := filepath.Join(t.TempDir(), "client.json")
	for _, c := range []struct {
		node, instance string
		clash          bool
	}{{"a", "boot 1", false}, {"b", "boot 2", true}, {"a", "boot 3", false}, {"renamed", "boot 3", false}, {"b", "boot 1", true}} {
		us := Client{Format: format, HostName: "h", Node: c.node, Instance: c.instance}
		if owner, err := us.Claim(file); err != nil || us.ClashesWith(owner) != c.clash {
			t.Errorf("%+v: owner %+v, %v", c, owner, err)
		}
	}
}
