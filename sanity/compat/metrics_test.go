package compat_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/metrics"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func metricNames(t *testing.T) (lines []string) {
	m := metrics.New([]string{"pool"}, func() []volume.Running { return nil })
	m.Called("Probe", "OK", 0)
	m.Copied("pool", true)
	m.WatchDeadline(time.Hour, func(time.Duration) int { return 0 })
	once, stop := context.WithCancel(t.Context())
	stop()
	m.WatchPool(once, "pool", func(context.Context) (record.Space, error) { return record.Space{Total: 1}, nil })
	scrape := httptest.NewRecorder()
	m.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, series := range regexp.MustCompile(`(?m)^cleanslate_\S+`).FindAllString(scrape.Body.String(), -1) {
		lines = append(lines, regexp.MustCompile(`="[^"]*"`).ReplaceAllString(series, ""))
	}
	return lines
}

func TestAlertsAndTheManualNameOnlyMetricsThatExist(t *testing.T) {
	exported := metricNames(t)
	for _, file := range []string{"../../deploy/chart/alerts.yaml", "../../deploy/chart/dashboard.json", "../../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		named := regexp.MustCompile(`cleanslate_[a-z_]+`).FindAllString(string(text), -1)
		if len(named) == 0 {
			t.Fatalf("%s names no metric: %v", file, err)
		}
		for _, name := range named {
			if !slices.ContainsFunc(exported, func(series string) bool {
				return series == name || strings.HasPrefix(series, name+"{") || strings.HasPrefix(series, name+"_bucket{")
			}) {
				t.Errorf("%s names %s, which the driver does not export", file, name)
			}
		}
	}
}
