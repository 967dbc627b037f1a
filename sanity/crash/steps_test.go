package crash

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
)

func TestMain(m *testing.M) {
	faults.Launch()
	if len(os.Args) > 1 && os.Args[1] == recyclerWord {
		if err := recycle(os.Args[2], os.Args[3], os.Args[4], os.Args[5]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// mishap is a fault and the steps that it can befall.
type mishap struct {
	fault faults.Fault
	suits func(faults.Step) bool
}

// A crash before a read leaves what a crash before the next change would.
func crash() mishap {
	return mishap{faults.Kill(), func(s faults.Step) bool { return s.Call != faults.Read }}
}

func ioError() mishap {
	return mishap{faults.Fail(unix.EIO), func(s faults.Step) bool {
		return s.Call != faults.Read || strings.Contains(s.Path, "/cleanslate-") || strings.Contains(s.Path, "/.cleanslate-")
	}}
}

func (m mishap) kills() bool { return m.fault == faults.Kill() }

// trap springs a mishap at one step.
type trap struct {
	mishap
	ahead  int // steps still to pass
	sprung bool
	step   faults.Step
}

func (p *trap) rule(s faults.Step) faults.Fault {
	if p.sprung || !p.suits(s) {
		return faults.Pass()
	}
	if p.ahead--; p.ahead >= 0 {
		return faults.Pass()
	}
	p.sprung, p.step = true, s
	return p.fault
}

// mostFailures keeps one fault from burying the log.
const mostFailures = 8

// atEveryStep tries ever later steps, until the operation ends before the trap
// springs. It adds those at which it did spring to count.
func atEveryStep(t *testing.T, m mishap, stride int, count *atomic.Int64, try func(*testing.T, *trap)) {
	// Operations that begin alike try different steps of that beginning.
	first := len(t.Name()) % min(stride, 3)
	for n, failures := first, 0; failures < mostFailures; n += stride {
		p := &trap{mishap: m, ahead: n}
		if !t.Run(strconv.Itoa(n), func(t *testing.T) {
			defer func() {
				if t.Failed() && p.sprung {
					t.Logf("the step was: %s", p.step)
				}
			}()
			try(t, p)
		}) {
			failures++
		}
		if !p.sprung {
			if n == first && !t.Failed() {
				t.Error("the supervisor saw no step")
			}
			return
		}
		count.Add(1)
	}
}

// counted logs how many steps a test and its subtests have tried.
func counted(t *testing.T) *atomic.Int64 {
	count := new(atomic.Int64)
	t.Cleanup(func() { t.Logf("%d steps tried", count.Load()) })
	return count
}
