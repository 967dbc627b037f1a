package scrub

import (
	"fmt"
	"os"
	"testing"
)

func BenchmarkFile(b *testing.B) {
	const size = 1 << 30
	f, block := open(b, b.TempDir()+"/image", os.O_RDWR|os.O_CREATE), secret(mib)
	for range size / mib {
		_, err := f.Write(block)
		must(b, err)
	}
	must(b, f.Sync())
	b.SetBytes(size)
	for b.Loop() {
		_, err := File(b.Context(), f, Options{})
		must(b, err)
	}
}

func BenchmarkTreeOfSmallFiles(b *testing.B) {
	const files = 20_000
	dir := b.TempDir()
	for b.Loop() {
		b.StopTimer()
		for i := range files {
			put(b, fmt.Sprintf("%s/%d/%d", dir, i/200, i), 4096)
		}
		syncFS(b, dir)
		b.StartTimer()
		_, err := scrubTree(b, dir, Options{})
		must(b, err)
	}
	b.ReportMetric(float64(b.N*files)/b.Elapsed().Seconds(), "files/s")
}
