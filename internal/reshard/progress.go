package reshard

import (
	"fmt"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/placement"
)

// Stage is what a reshard is doing.
type Stage string

// The stages, in order. The last two are ends.
const (
	StageWait      Stage = "waiting for an earlier reshard"
	StagePreflight Stage = "preflight"
	StageCopy      Stage = "copying"
	StageCatchUp   Stage = "catching up"
	StageHold      Stage = "holding"
	StageClean     Stage = "cleaning up"
	StageRollback  Stage = "rolling back"
	StageDone      Stage = "done"
	StageFailed    Stage = "failed"
)

var stages = map[placement.Phase]Stage{
	placement.Copy: StageCopy, placement.Hold: StageHold, placement.Switch: StageClean, placement.Rollback: StageRollback,
}

// Progress describes the latest reshard that this process has run.
// Stage is empty if there has been none.
type Progress struct {
	// Job tells one reshard from the next.
	Job     string `json:"job,omitempty"`
	Running bool   `json:"running"`
	Stage   Stage  `json:"stage,omitempty"`
	Change  string `json:"change,omitempty"`
	// Keys and Bytes have been copied, of about TotalKeys and TotalBytes, and
	// Cleaned keys deleted from shards that do not own them.
	Keys       int64 `json:"keys"`
	TotalKeys  int64 `json:"total_keys"`
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"total_bytes"`
	Cleaned    int64 `json:"cleaned"`
	// KeysPerSecond and SecondsLeft are those of the copy.
	KeysPerSecond float64 `json:"keys_per_second"`
	SecondsLeft   float64 `json:"seconds_left"`
	Seconds       float64 `json:"seconds"`
	// PauseSeconds is the time from the hold to the switch.
	PauseSeconds float64 `json:"pause_seconds"`
	Error        string  `json:"error,omitempty"`
}

// meter collects a Progress from several goroutines.
type meter struct {
	mutex                          sync.Mutex
	progress                       Progress
	started, copyStarted, lastCopy time.Time
}

func (m *meter) update(change func(*Progress)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	change(&m.progress)
}

func (m *meter) read() (p Progress) {
	m.update(func(progress *Progress) {
		if p = *progress; p.Running {
			p.Seconds = time.Since(m.started).Seconds()
		}
		if took := m.lastCopy.Sub(m.copyStarted).Seconds(); took > 0 && p.Keys > 0 {
			p.KeysPerSecond = float64(p.Keys) / took
			if p.Stage == StageCopy || p.Stage == StageHold {
				p.SecondsLeft = float64(max(0, p.TotalKeys-p.Keys)) / p.KeysPerSecond
			}
		}
	})
	return p
}

func (m *meter) enter(stage Stage) {
	m.update(func(p *Progress) {
		if stage == StageCopy {
			m.copyStarted = time.Now()
		}
		if stage != "" {
			p.Stage = stage
		}
	})
}

func (m *meter) add(keys, bytes int64) {
	m.update(func(p *Progress) { p.Keys, p.Bytes, m.lastCopy = p.Keys+keys, p.Bytes+bytes, time.Now() })
}

func (m *meter) restart() {
	m.update(func(p *Progress) { p.Keys, p.Bytes, m.copyStarted = 0, 0, time.Now() })
}

func (m *meter) cleaned(keys int64) { m.update(func(p *Progress) { p.Cleaned += keys }) }

func (m *meter) paused(pause time.Duration) {
	m.update(func(p *Progress) { p.PauseSeconds = pause.Seconds() })
}

func (m *meter) end(err error) {
	m.update(func(p *Progress) {
		if p.Running, p.Stage, p.Seconds = false, StageDone, time.Since(m.started).Seconds(); err != nil {
			p.Stage, p.Error = StageFailed, err.Error()
		}
	})
}

// Size spells a number of bytes.
func Size(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%d B", bytes)
	}
	size, unit := float64(bytes)/(1<<10), 0
	for ; size >= 1<<10 && unit < 3; unit++ {
		size /= 1 << 10
	}
	return fmt.Sprintf("%.1f %cB", size, "KMGT"[unit])
}
