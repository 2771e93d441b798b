package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file has a stack, in which "web" needs the job "migrate", and both need "db". The job
// and its dependant change their image together.

const job = "migrate"

func stack(image string) []store.Application {
	web := spec(image)
	web.Needs = []string{"db", job}
	return []store.Application{
		{Name: "db", Spec: spec("db"), Scale: 1},
		{Name: job, Spec: &state.Spec{Image: image, Job: true, Needs: []string{"db"}}, Scale: 1},
		{Name: "web", Spec: web, Scale: 1},
	}
}

// slowly keeps an application in a condition while the host makes an edit, and for a while after.
func (w *world) slowly(name string, condition brokertest.Condition, edit func()) {
	var lift func()
	w.act(fmt.Sprintf("sees %s have a %s", name, condition), func() { lift = w.cloud.Impose(name, condition) })
	edit()
	time.Sleep(pause)
	w.act(fmt.Sprintf("sees the %s of %s end", condition, name), lift)
}

func deployStack(w *world) { w.set(stack("v1")...) }

var stackScenarios = []scenario{
	{"DeployAStack", func(*world) {}, func(w *world) { w.slowly("db", brokertest.SlowStart, func() { deployStack(w) }) }},
	{"MigrateAfterFailures", deployStack, func(w *world) { w.slowly(job, brokertest.FailingJob, func() { w.set(stack("v2")...) }) }},
	{"LoseTheWorkloadOfAJob", deployStack, func(w *world) {
		w.act("sees the job cleaned up", func() { require.NoError(w.t, w.cloud.LoseWorkload(job)) })
		w.Restart()
	}},
	{"RemoveAStack", deployStack, func(w *world) { w.slowly("web", brokertest.SlowStop, w.removeModel) }},
}

// checkNeedsMet is called when a workload is asked for. A call that lands late was right
// when it was made, and may put an older spec back until the next pass.
func (w *world) checkNeedsMet(want broker.Workload) {
	have := w.cloud.Inspect(want.Application.Name).Workload
	if have != nil && have.Spec.Image == want.Spec.Image || want.Succeeded {
		return
	}
	for _, name := range want.Spec.Needs {
		need := w.cloud.Inspect(name)
		if name == job {
			w.expect(need.Workload != nil && need.Workload.Spec.Image == want.Spec.Image && need.Status.Succeeded == need.Workload.Run,
				"%s takes %s before its job has succeeded", want.Application.Name, want.Spec.Image)
		} else {
			w.expect(slices.ContainsFunc(need.Status.Units, func(u state.Unit) bool { return u.Status.Value == state.StatusRunning }),
				"%s starts before %s runs", want.Application.Name, name)
		}
	}
}

// checkUnneeded is called before a workload is deleted.
func (w *world) checkUnneeded(app state.Ref) {
	for _, name := range []string{"web", job} {
		other := w.cloud.Inspect(name).Workload
		w.expect(other == nil || !slices.Contains(other.Spec.Needs, app.Name), "%s is deleted before %s", app.Name, name)
	}
}

// checkJob is for quiescence. The count of successes is part of the end state.
func (w *world) checkJob() string {
	want, have := w.want[job], w.cloud.Inspect(job)
	if want == nil {
		w.expect(have.Workload == nil, "the job has a workload that nothing wants")
		return ""
	}
	status := w.application(want.ref)
	w.expect(status.Live(store.Units) && len(have.Status.Units) == 0, "the job is %s", status.Summary)
	return fmt.Sprintf("the job has succeeded %d times", have.Successes)
}
