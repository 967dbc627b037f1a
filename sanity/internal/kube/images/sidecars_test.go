package images

import (
	"os"
	"strings"
	"testing"
)

func TestSidecarImagesAreTaggedWithTheVersionThatIsBuilt(t *testing.T) {
	requirements, err := os.ReadFile("../../../tools/go.mod")
	if err != nil {
		t.Fatal(err)
	}
	for _, sidecar := range []string{"provisioner", "resizer", "snapshotter"} {
		image := sidecarImages()["csi-"+sidecar]
		_, tag, _ := strings.Cut(image, ":")
		major, _, _ := strings.Cut(tag, ".")
		if want := "/external-" + sidecar + "/" + major + " " + tag; !strings.Contains(string(requirements), want) {
			t.Errorf("%s: the tools module does not require %s", image, want)
		}
	}
}
