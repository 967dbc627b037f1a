//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// prometheus scrapes the driver, and answers the dashboard's queries.
type prometheus struct {
	*bare
	address string
	queries []struct{ Expr, LegendFormat string }
}

func (b *bare) startPrometheus() prometheus {
	testenv.NeedTools(b.t, "prometheus")
	p := prometheus{bare: b, address: "127.0.0.1:" + freePort(b.t)}
	config := b.write("prometheus.yaml", fmt.Sprintf(`scrape_configs: [{job_name: cleanslate, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]`, b.metrics))
	b.daemon("prometheus", "--config.file="+config, "--storage.tsdb.path="+b.path("tsdb"), "--web.listen-address="+p.address)
	rig.Eventually(b.t, "Prometheus listens", func() bool {
		conn, err := net.Dial("tcp", p.address)
		return err == nil && conn.Close() == nil && strings.Contains(b.get("http://"+p.address+"/-/ready"), "Ready")
	})
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text, err := os.ReadFile(filepath.Join(checkout, "deploy/chart/dashboard.json"))
	rig.Check(b.t, err)
	rig.Check(b.t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		p.queries = append(p.queries, panel.Targets...)
	}
	return p
}

// ask fills in the variables as Grafana does, and returns the value of each series.
func (p prometheus) ask(expr string) (values []string) {
	p.t.Helper()
	expr = strings.NewReplacer("$pool", ".*", "$__rate_interval", "5m").Replace(expr)
	var reply struct {
		Status, Error string
		Data          struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	if err := json.Unmarshal([]byte(p.get("http://"+p.address+"/api/v1/query?query="+url.QueryEscape(expr))), &reply); err != nil || reply.Status != "success" {
		p.t.Fatalf("%s: %v %s", expr, err, reply.Error)
	}
	for _, series := range reply.Data.Result {
		values = append(values, series.Value[1].String())
	}
	return values
}

func (p prometheus) waitPanel(legend, value string) {
	p.t.Helper()
	for _, q := range p.queries {
		if q.LegendFormat == legend {
			rig.Eventually(p.t, legend+" is "+value, func() bool { return strings.Join(p.ask(q.Expr), " ") == value })
			return
		}
	}
	p.t.Fatalf("the dashboard has no series %q", legend)
}

func (p prometheus) wantEveryQueryAnswered() {
	for _, q := range p.queries {
		rig.Eventually(p.t, q.Expr+" has data", func() bool { return len(p.ask(q.Expr)) > 0 })
	}
}
