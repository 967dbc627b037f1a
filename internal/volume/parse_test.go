package volume

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

const somePool = "0123456789abcdef"

func TestAClassIsReadAsWritten(t *testing.T) {
	got, err := ParseClass(map[string]string{
		"pool": "nas", "backing": "image", "erase": "Overwrite", "minAssurance": "in-place", "mountPermissions": "2770",
		"gracePeriod": "1h30m", "encrypted": "True",
		"csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pv/name": "pvc-1",
	})
	want := Class{
		Pool: "nas", Backing: "image", Erase: EraseOverwrite, MinAssurance: certificate.InPlace, Permissions: 0o2770,
		Grace: 90 * time.Minute, Encrypted: true, Claim: Claim{Namespace: "shop", Name: "data"},
	}
	if err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestABadClassIsRefusedWithItsFix(t *testing.T) {
	for fix, parameters := range map[string]map[string]string{
		"did you mean minAssurance":       {"minassurence": "logical"},
		"declare the export as an nfs":    {"server": "nas"},
		"reclaimPolicy: Retain":           {"archiveOnDelete": "true"},
		"write csi.storage.k8s.io/fstype": {"fsType": "xfs"},
		"overwrite, remove, key":          {"erase": "shred"},
		"one of logical, in-place,":       {"minAssurance": "none"},
		"true, false":                     {"encrypted": "yes"},
		"such as 72h":                     {"gracePeriod": "7d"},
		"up to a year":                    {"gracePeriod": "-1h"},
		"octal mode":                      {"mountPermissions": "rwx"},
		`set encrypted: "true"`:           {"erase": "key"},
		"write erase: key":                {"erase": "remove", "encrypted": "true"},
		"leave out minAssurance":          {"erase": "remove", "minAssurance": "logical"},
		"limit of 1024 bytes":             {"pool": strings.Repeat("x", 1025)},
	} {
		if _, err := ParseClass(parameters); !errors.Is(err, problem.Invalid) || !strings.Contains(err.Error(), fix) {
			t.Errorf("got %v, want a refusal that says %q", err, fix)
		}
	}
}

func TestSizesAreRoundedWithinTheirRange(t *testing.T) {
	const mib = 1 << 20
	traits := Traits{Unit: mib, Smallest: func(fsType string) int64 { return int64(len(fsType)) * 100 * mib }}
	for _, c := range []struct {
		ask    Range
		fsType string
		want   int64
		err    error
	}{
		{ask: Range{}, want: defaultSize},
		{ask: Range{Most: 5*mib + 1}, want: 5 * mib},
		{ask: Range{Least: mib + 1}, want: 2 * mib},
		{ask: Range{Least: mib}, fsType: "xfs", want: 300 * mib},
		{ask: Range{Least: mib, Most: 2 * mib}, fsType: "xfs", err: problem.OutOfRange},
		{ask: Range{Least: mib + 1, Most: mib + 1}, err: problem.OutOfRange},
		{ask: Range{Least: 1<<63 - 1}, err: problem.OutOfRange},
		{ask: Range{Least: 2, Most: 1}, err: problem.Invalid},
		{ask: Range{Least: -1}, err: problem.Invalid},
	} {
		if got, err := c.ask.size(traits, c.fsType, defaultSize); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %d, %v", c, got, err)
		}
	}
}

func TestALaterVersionOfIDIsNotTakenForAStranger(t *testing.T) {
	if _, err := ParseID("cs2-whatever"); !errors.Is(err, problem.Refused) {
		t.Fatalf("got %v", err)
	}
}

func FuzzAnIDIsExactlyItsText(f *testing.F) {
	good := newID(somePool, KindVolume, "pvc-1").String()
	for _, seed := range []string{good, good + "\n", good + "/../x", strings.ToUpper(good), "cs1---", "../../etc", "/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := ParseID(text)
		if err == nil && (id.String() != text || len(text) > 128 || strings.Trim(text, "s-0123456789abcdef") != "") {
			t.Fatalf("%q parsed as %q", text, id)
		}
	})
}

func FuzzANameOnDiskIsOnePlainName(f *testing.F) {
	f.Add("pvc-1", "shop", "data")
	f.Add("../../x", "", "")
	f.Add("x", "..", "-rf /\x00\xff_0123456789ab.img")
	f.Add("x", strings.Repeat("n", 300), strings.Repeat("c", 300))
	f.Fuzz(func(t *testing.T, name, namespace, claim string) {
		id := newID(somePool, KindVolume, name)
		got := nameOnDisk(id, name, Claim{Namespace: namespace, Name: claim})
		if got != filepath.Base(got) || len(got) > 200 || strings.ContainsAny(got[:1], ".-") || tokenIn(got+".img") != id.token {
			t.Fatalf("got %q", got)
		}
	})
}

func FuzzAClassIsUnderstoodOrRefused(f *testing.F) {
	for _, key := range Parameters() {
		f.Add(key, "true", "erase", "key")
	}
	f.Add("gracePeriod", "2562047h", "mountPermissions", "0o17777")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		c, err := ParseClass(map[string]string{key1: value1, key2: value2})
		if err != nil {
			if !errors.Is(err, problem.Invalid) || len(err.Error()) > 2000 {
				t.Fatalf("got %v", err)
			}
		} else if c.Grace < 0 || c.Grace > maxGrace || c.Permissions&^0o7777 != 0 || c.Erase == "" || c.Erase == EraseKey && !c.Encrypted {
			t.Fatalf("got %+v", c)
		}
	})
}

func FuzzARecordLeadsOnlyToItsOwnData(f *testing.F) {
	r := Record{Format: format, ID: newID(somePool, KindVolume, "pvc-1"), Kind: KindVolume, Name: "pvc-1", State: Ready, Spec: Spec{Erase: EraseOverwrite}}
	for _, prefix := range []string{"pvc-1_", "../pvc-1_", "/_"} {
		r.NameOnDisk = prefix + r.ID.token
		data, err := durable.Encode(r)
		if _, parseErr := parseRecord(data); err != nil || (parseErr == nil) != (prefix == "pvc-1_") {
			f.Fatalf("%s: got %v, %v", r.NameOnDisk, err, parseErr)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parseRecord(data)
		if err == nil && (filepath.Dir(filepath.Join("/data", r.NameOnDisk)) != "/data" || !strings.HasSuffix(r.NameOnDisk, r.ID.token) || r.Format != format) {
			t.Fatalf("accepted %+v", r)
		}
	})
}
