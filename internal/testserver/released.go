package testserver

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
)

// releasedCommit is the release that must keep serving beside this checkout's build.
const releasedCommit = "026bb3f"

var errCommitMissing = errors.New("the checkout lacks the released commit " + releasedCommit)

var buildReleasedBinary = sync.OnceValues(func() (string, error) {
	root, path, err := getBinaryPath("ringside-" + releasedCommit)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); err == nil { // a commit never changes, so an earlier build is good
		return path, nil
	}
	archive, err := exec.Command("git", "-C", root, "archive", "--format=zip", releasedCommit).Output()
	if err != nil {
		return "", fmt.Errorf("%w (git archive: %w)", errCommitMissing, err)
	}
	source, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	sourceDirectory, err := os.MkdirTemp("", "ringside-source")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(sourceDirectory) }()
	if err := os.CopyFS(sourceDirectory, source); err != nil {
		return "", err
	}
	return path, buildRingside(sourceDirectory, path)
})

// ReleasedBinary returns the path of the last release's ringside program, built from the git history.
// It skips the test in a checkout without that history, such as a shallow clone.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	path, err := buildReleasedBinary()
	if errors.Is(err, errCommitMissing) {
		t.Skip(err)
	}
	must(t, err)
	return path
}
