package deploy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/metrics"
	"github.com/cleanslate-csi/cleanslate/internal/need"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func TestAlertsFireWhenTheyShould(t *testing.T) {
	need.Tools(t, "promtool")
	if out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", "alerts/rules_test.yaml").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestAlertsAndTheManualNameOnlyMetricsThatExist(t *testing.T) {
	m := metrics.New([]string{"nfs"}, func() []volume.Running { return nil })
	m.Called("Probe", "OK", 0)
	once, stop := context.WithCancel(t.Context())
	stop()
	m.WatchPool(once, "nfs", func(context.Context) (volume.Space, error) { return volume.Space{Total: 1}, nil })
	scrape := httptest.NewRecorder()
	m.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))

	for _, file := range []string{"alerts/rules.yaml", "../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		named := regexp.MustCompile(`cleanslate_[a-z_]+`).FindAllString(string(text), -1)
		if len(named) == 0 {
			t.Fatalf("%s names no metric: %v", file, err)
		}
		for _, name := range named {
			if !strings.Contains(scrape.Body.String(), "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which the driver does not export", file, name)
			}
		}
	}
}
