package extent

import (
	"testing"

	"pgregory.net/rapid"
)

func TestOutsideCountsEachByteThatNoOtherRangeCovers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ranges, others []Range
		var left [200]bool
		for at := int64(0); at < 180; at += rapid.Int64Range(0, 9).Draw(t, "gap") {
			r := Range{Offset: at, Length: rapid.Int64Range(1, 20).Draw(t, "length")}
			for ranges = append(ranges, r); at < r.End(); at++ {
				left[at] = true
			}
		}
		for range rapid.IntRange(0, 12).Draw(t, "others") {
			r := Range{Offset: rapid.Int64Range(0, 150).Draw(t, "offset"), Length: rapid.Int64Range(1, 50).Draw(t, "length")}
			others = append(others, r)
			clear(left[r.Offset:r.End()])
		}
		var want int64
		for _, isLeft := range left {
			if isLeft {
				want++
			}
		}
		if got := Outside(ranges, others); got != want {
			t.Fatalf("got %d, want %d", got, want)
		}
	})
}
