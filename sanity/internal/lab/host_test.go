package lab

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestChildDiesWithItsKilledParent(t *testing.T) {
	if os.Getenv("LAB_BE_PARENT") != "" {
		child := exec.Command("sleep", "120")
		child.Stdout = os.Stdout
		exited, err := StartChild(child)
		Require(t, err)
		fmt.Println("started")
		<-exited
		return
	}
	reader, writer, err := os.Pipe()
	Require(t, err)
	defer reader.Close()
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), "LAB_BE_PARENT=1"), writer
	Require(t, parent.Start())
	writer.Close()
	if line, err := bufio.NewReader(reader).ReadString('\n'); line != "started\n" {
		t.Errorf("the parent said %q, %v", line, err)
	}
	Require(t, parent.Process.Kill())
	_ = parent.Wait() // reports the kill
	Require(t, reader.SetReadDeadline(time.Now().Add(30*time.Second)))
	if _, err := io.ReadAll(reader); err != nil {
		t.Fatalf("the child still holds its output open: %v", err)
	}
}
