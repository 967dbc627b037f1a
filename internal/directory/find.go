package directory

import (
	"context"
	"io/fs"
	"slices"
)

// Find gives the path, below dir, of a folder with one of these names, or "".
// It follows no symlink and crosses no mount.
func Find(ctx context.Context, dir string, names ...string) (found string, err error) {
	root, err := top(dir)
	if err != nil {
		return "", err
	}
	defer root.close()
	err = root.survey(ctx, func(e *entry) error {
		if e.isDir() && slices.Contains(names, e.name) {
			found = e.String()
			return fs.SkipAll
		}
		return nil
	})
	if found != "" {
		return found, nil
	}
	return "", err
}
