package compat_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// inSource gives what each pattern captures in the product's code and chart. It
// is for names that no table holds, and that only a fault or a cluster brings out.
func inSource(t *testing.T, patterns ...string) (found []string) {
	var source strings.Builder
	for _, dir := range []string{"block", "cmd", "deploy/chart", "driver", "internal", "nfs"} {
		rig.Check(t, filepath.WalkDir("../../"+dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			source.Write(text)
			return err
		}))
	}
	for _, pattern := range patterns {
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(source.String(), -1)
		if len(matches) == 0 {
			t.Fatalf("nothing in the source matches %s any more", pattern)
		}
		for _, m := range matches {
			found = append(found, m[1])
		}
	}
	return found
}

func prefixed(prefix string, names []string) []string {
	for i := range names {
		names[i] = prefix + names[i]
	}
	return names
}

func mayRemainCodes(t *testing.T) []string {
	return inSource(t, `\bCode: +"(.+?)"`, `\bCaveat\{"(.+?)"`, `\bCaveatCode = "(.+?)"`, `\bFreedByTenant = "(.+?)"`)
}

// words are the values that records, certificates, findings and the agent's messages hold.
func words(t *testing.T) []string {
	lines := slices.Concat(prefixed("mayRemain ", mayRemainCodes(t)), prefixed("finding ", inSource(t, `\.Found\(\s*"(.+?)"`)))
	lines = append(lines, prefixed("kind ", inSource(t, `\bRecord\{Kind: "(.+?)"`))...)
	lines = append(lines, prefixed("key store ", inSource(t, `\bPlace\(\) string \{ return "(.+?)"`))...)
	lines = append(lines, prefixed("state ", constants(t, "The states of what has no record"))...)
	for _, kind := range []string{"Assurance", "Erase", "Kind", "Level", "Method", "Mode", "Op", "Outcome", "State"} {
		lines = append(lines, prefixed(strings.ToLower(kind)+" ", inSource(t, `\w +`+kind+` = "(.+?)"`))...)
	}
	return lines
}

// constants gives the values in the block whose comment starts so.
func constants(t *testing.T, comment string) (values []string) {
	block := inSource(t, `(?s)// `+comment+`[^\n]*\nconst \((.*?)\n\)`)[0]
	for _, m := range regexp.MustCompile(`= "(.+?)"`).FindAllStringSubmatch(block, -1) {
		values = append(values, m[1])
	}
	return values
}

func clusterNames(t *testing.T) []string {
	reasons := inSource(t, `\bHappening = "(\w+)"`, `\bEventType\w+, "(\w+)"`)
	return slices.Concat(
		prefixed("key cleanslate.io/", inSource(t, `\bPrefix \+ "(.+?)"`)),
		prefixed("key ", inSource(t, `"([\w.]*cleanslate\.io/\w+)`)),
		prefixed("driver ", inSource(t, `"(\w+\.csi\.cleanslate\.io)"`)),
		prefixed("kept ", constants(t, "What the driver keeps in the cluster")),
		prefixed("pin ", constants(t, "The keys of the ConfigMap")),
		prefixed("pod ", constants(t, "How the driver's pods are found")),
		prefixed("reclaim ", inSource(t, `\bReclaim\w+ += "(\w+)"`)),
		prefixed("alert ", inSource(t, `- alert: (\w+)`)),
		// Released is posted as ScrubFinished.
		prefixed("event ", slices.DeleteFunc(reasons, func(reason string) bool { return reason == "Released" })),
	)
}

// privateFields are the JSON fields of stored types that reflection cannot reach.
func privateFields(t *testing.T, types ...string) (lines []string) {
	for _, name := range types {
		body := inSource(t, `(?s)\ntype `+name+` struct \{(.*?)\n\}`)[0]
		for _, m := range regexp.MustCompile(`(\S+) +.json:"(\w+)`).FindAllStringSubmatch(body, -1) {
			lines = append(lines, name+"."+m[2]+" "+m[1])
		}
	}
	return lines
}

var keysInRefusal = regexp.MustCompile(`The keys at this indentation are: (.*)`)

// configKeys asks the parser, which answers an unknown key with those it knows.
// The place to ask at is the @ of a document.
func configKeys(path, document string) (lines []string) {
	_, err := config.Parse([]byte(strings.Replace(document, "@", "{unknown: 1}", 1)))
	if err == nil || !keysInRefusal.MatchString(err.Error()) {
		return nil
	}
	for key := range strings.SplitSeq(keysInRefusal.FindStringSubmatch(err.Error())[1], ", ") {
		lines = slices.Concat(lines, []string{path + key},
			configKeys(path+key+".", strings.Replace(document, "@", "{"+key+": @}", 1)),
			configKeys(path+key+"[].", strings.Replace(document, "@", "{"+key+": [@]}", 1)))
	}
	return lines
}

func TestTheManualListsEveryCodeOfWhatMayRemain(t *testing.T) {
	page, err := os.ReadFile("../../docs/formats.md")
	rig.Check(t, err)
	_, table, _ := strings.Cut(string(page), "### What may remain")
	for _, code := range mayRemainCodes(t) {
		if !strings.Contains(table, "`"+code+"`") {
			t.Errorf("formats.md does not list %s", code)
		}
	}
}
