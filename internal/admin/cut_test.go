package admin

import (
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// copyAndStore are the records of a cut that began an hour ago.
func copyAndStore(t *testing.T, cut record.Cut) (snapshot, store record.Record) {
	snapshot, store = readyRecord(t, 1), readyRecord(t, 2)
	for _, r := range []*record.Record{&snapshot, &store} {
		r.Kind, r.State, r.Created = record.KindSnapshot, record.Creating, time.Now().Add(-time.Hour)
	}
	snapshot.Cut, store.Name = cut, snapshot.StoreName()
	return snapshot, store
}

func TestOnlyACutThatItsNodeWorksOnIsSaidToBeCopied(t *testing.T) {
	adm, now, long := inCluster(t, "serve"), time.Now(), time.Now().Add(-time.Hour)
	for cut, want := range map[record.Cut]string{
		{Node: "a", Heard: now}:                     "copying",
		{Node: "a", Heard: now, Copied: true}:       "copying",
		{Node: "a", Heard: now, Failure: "no room"}: "half-made",
		{Node: "a", Heard: long, Copied: true}:      "half-made",
		{Node: "a", Heard: long}:                    "half-made",
		{Node: "a"}:                                 "half-made",
	} {
		snapshot, store := copyAndStore(t, cut)
		for _, v := range adm.joined(nil, snapshot, store) {
			if len(v.Findings) != 1 || v.Findings[0].Code != want {
				t.Errorf("with the cut %+v, %s has %+v, and should be %s", cut, v.Name, v.Findings, want)
			}
		}
	}
}

func TestANamespacesDeleteLeavesAStoreOnlyToAnUnfinishedCopy(t *testing.T) {
	adm := inCluster(t, "serve")
	snapshot, store := copyAndStore(t, record.Cut{Node: "a"})
	left := func(records ...record.Record) bool {
		view := View{Volumes: adm.joined(nil, records...)}
		return view.endsWithItsCopy(view.Volumes[0])
	}
	if !left(store, snapshot) {
		t.Error("a store is scrubbed under its copy")
	}
	if snapshot.State = record.Ready; left(store, snapshot) || left(store) {
		t.Error("a store that no copy will end is passed over")
	}
}
