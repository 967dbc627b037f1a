// Package bench measures the real binary, through its socket, against stock
// tools on the same data. It prints the table of docs/performance.md a row at a
// time. A missed target is shown and is no failure; a delete whose certificate
// does not cover the data is one.
//
//	go test -tags bench -count=1 -v -timeout 60m ./sanity/bench/... | grep '^|'
//	go test -tags bench -count=1 -v ./sanity/bench -run SmallFiles -repeats 5
//	go test -tags bench -count=1 -v ./sanity/bench -run Guest/EraseKey -scale 0.1
//
// The pools are made in TMPDIR, so that is the disk under test.
package bench
