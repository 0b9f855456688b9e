package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxReportedEvents     = 120
	maxReportedViolations = 6
	// timestampLayout has the precision of the proxies' logs.
	timestampLayout = "15:04:05.000"
)

// totalsSection is one line of the totals.
type totalsSection string

const (
	acknowledgedSection totalsSection = "operations acknowledged"
	failedSection       totalsSection = "operations without an acknowledgement"
	checkedSection      totalsSection = "checked"
	faultSection        totalsSection = "faults by type"
	phaseSection        totalsSection = "faults by reshard phase"
	reshardSection      totalsSection = "reshards"
)

// faultReport collects a run's totals, latest events and first violations, from any goroutine.
type faultReport struct {
	mutex          sync.Mutex
	totals         map[totalsSection]map[string]int
	events         []string
	violations     []string
	violationCount int
}

func newFaultReport() *faultReport {
	return &faultReport{totals: map[totalsSection]map[string]int{}}
}

// appendBounded appends item, and drops the oldest items beyond limit.
func appendBounded[T string | resultRecord](items []T, item T, limit int) []T {
	items = append(items, item)
	return items[max(0, len(items)-limit):]
}

func (r *faultReport) addCount(section totalsSection, name string, count int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.totals[section] == nil {
		r.totals[section] = map[string]int{}
	}
	r.totals[section][name] += count
}

func (r *faultReport) getCounts(section totalsSection) map[string]int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return maps.Clone(r.totals[section])
}

func (r *faultReport) countResult(workloadName string, result requestResult) {
	if result.outcome == outcomeAcknowledged {
		r.addCount(acknowledgedSection, workloadName, 1)
		return
	}
	r.addCount(acknowledgedSection, workloadName, 0) // so that checkCoverage sees a workload that only fails
	r.addCount(failedSection, string(result.outcome), 1)
}

func (r *faultReport) logEvent(format string, args ...any) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.events = appendBounded(r.events, time.Now().Format(timestampLayout)+" "+fmt.Sprintf(format, args...), maxReportedEvents)
}

// addViolation fails the run, unless violation is nil.
func (r *faultReport) addViolation(violation error) {
	if violation == nil {
		return
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.violationCount++
	if len(r.violations) < maxReportedViolations {
		r.violations = append(r.violations, time.Now().Format(timestampLayout)+" "+violation.Error())
	}
}

func (r *faultReport) hasViolations() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.violationCount > 0
}

// checkCoverage returns an error if a workload, a fault type or a check has had no effect on the run.
func (r *faultReport) checkCoverage(faultTypes []faultType) error {
	required := map[totalsSection][]string{
		acknowledgedSection: slices.Collect(maps.Keys(r.getCounts(acknowledgedSection))),
		failedSection:       {string(outcomeUnknown), string(outcomeNotExecuted)},
		checkedSection:      {completeScanCount, completeMessageCount, orderedMessageCount},
		phaseSection:        {phaseCopy.String()},
	}
	for _, fault := range faultTypes {
		required[faultSection] = append(required[faultSection], fault.name)
	}
	for section, names := range required {
		for _, name := range names {
			if r.getCounts(section)[name] == 0 {
				return fmt.Errorf("vacuous run: the count of %q under %q is 0", name, section)
			}
		}
	}
	reshards := r.getCounts(reshardSection)
	if reshards[string(reshardDone)]+reshards[string(reshardDoneOnRetry)] == 0 {
		return fmt.Errorf("vacuous run: no reshard is done: %v", reshards)
	}
	return nil
}

func (r *faultReport) formatTotals() string {
	var lines []string
	for _, section := range []totalsSection{acknowledgedSection, failedSection, checkedSection, faultSection, phaseSection, reshardSection} {
		counts := r.getCounts(section)
		var items []string
		sum := 0
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			items = append(items, fmt.Sprint(name, " ", counts[name]))
			sum += counts[name]
		}
		lines = append(lines, fmt.Sprintf("%s: %d (%s)", section, sum, strings.Join(items, "; ")))
	}
	return strings.Join(lines, "\n")
}

func (r *faultReport) formatFailure() string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return fmt.Sprintf("== %d violations, starting with\n%s\n== schedule\n%s", r.violationCount, strings.Join(r.violations, "\n"), strings.Join(r.events, "\n"))
}

func getLastLines(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
