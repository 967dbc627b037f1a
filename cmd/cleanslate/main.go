// Command cleanslate is the CSI driver and the tool that operates it, for Linux.
// Under the name kubectl-cleanslate it is a kubectl plugin, and under the name
// kubectl_complete-cleanslate it completes that plugin's arguments.
package main

import (
	"os"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cleanslate-csi/cleanslate/internal/cli"
)

// version is set by the linker in a release.
var version string

// leastProcs keeps a small node's disk busy. Go counts a short system call as
// work, so with one slot for each CPU no more reads and writes are in flight.
const leastProcs = 8

func main() {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < leastProcs {
		runtime.GOMAXPROCS(leastProcs)
	}
	app := cli.App{Version: cli.Version(version), OpenPools: openPools, Commands: []*cobra.Command{newServe(), newAgent(), newSend(), newDemo(), newScrub()}}
	os.Exit(app.Run(syscall.SIGTERM, os.Interrupt))
}
