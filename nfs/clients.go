package nfs

import (
	"io/fs"
	"os"
)

// HasClients reports whether any node has noted its client identity in a
// pool's state folder. It works on the server too.
func HasClients(stateDir string) bool {
	notes, _ := fs.Glob(os.DirFS(stateDir), "nfs-client-*.json") // fails only for a bad pattern
	return len(notes) > 0
}
