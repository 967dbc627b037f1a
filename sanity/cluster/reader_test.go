//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// reader follows the manual: it runs its shell blocks, with real names in place
// of the examples, in a directory that has the checkout's deploy/.
type reader struct {
	*tenant
	dir    string
	unread []string
	names  []string // an example, then what stands for it
	setUp  string   // the block that installs the binary
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// newReader installs the binary as the manual says, and opens pages, which are
// paths in the checkout.
func (x *tenant) newReader(pages ...string) *reader {
	x.t.Helper()
	r := &reader{tenant: x, dir: x.t.TempDir()}
	r.name("registry.example.com/cleanslate", kube.Repository)
	r.name("v0.1.0", kube.Tag)
	r.name("nas.example.com", kube.NFSAddress)

	x.check(os.Symlink(filepath.Join(x.Checkout, "deploy"), filepath.Join(r.dir, "deploy")))
	for _, dir := range []string{"bin", "installed"} {
		x.check(os.Mkdir(filepath.Join(r.dir, dir), 0o755))
	}
	x.check(os.Symlink(x.program("cleanslate"), filepath.Join(r.dir, "bin", "cleanslate")))
	r.unread = x.shellBlocks("docs/commands.md")
	r.setUp = r.take("completion bash")
	r.sh(strings.ReplaceAll(r.setUp, "/usr/local/bin", "installed"))
	r.unread = slices.DeleteFunc(x.shellBlocks(pages...), func(block string) bool { return block == r.setUp })
	return r
}

func (x *tenant) shellBlocks(pages ...string) (blocks []string) {
	x.t.Helper()
	for _, page := range pages {
		text, err := os.ReadFile(filepath.Join(x.Checkout, page))
		x.check(err)
		for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
			blocks = append(blocks, block[1])
		}
	}
	return blocks
}

func (r *reader) name(example, ours string) { r.names = append([]string{example, ours}, r.names...) }

// take returns the one block that has these words and was not taken before.
func (r *reader) take(words ...string) string {
	r.t.Helper()
	has := func(block string) bool { return containsAll(block, words...) }
	i := slices.IndexFunc(r.unread, has)
	if i < 0 || slices.ContainsFunc(r.unread[i+1:], has) {
		r.t.Fatalf("want one block of the manual with %q among %q", words, r.unread)
	}
	block := r.unread[i]
	r.unread = slices.Delete(r.unread, i, i+1)
	return strings.NewReplacer(r.names...).Replace(block)
}

// follow runs a block, says yes to its question, and wants words in what it prints.
func (r *reader) follow(block string, words ...string) {
	r.t.Helper()
	if out := r.sh(r.take(block)); !containsAll(out, words...) {
		r.t.Errorf("want %q from the block with %q:\n%s", words, block, out)
	}
}

func (r *reader) sh(script string) string {
	r.t.Helper()
	cmd := r.Command(r.ctx, "bash", "-euo", "pipefail", "-c", `PATH=$PWD/installed:$PATH; `+script)
	cmd.Dir, cmd.Stdin = r.dir, strings.NewReader(strings.Repeat("yes\n", 8192)) // each command may read a buffer of them
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s%v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}
