package valuecodec_test

import (
	"fmt"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

func copyWorkload(workload state.Workload) (copied state.Workload, _ error) {
	data, err := valuecodec.Marshal(workload) // data contains the secrets
	if err != nil {
		return copied, err
	}
	err = valuecodec.Unmarshal(data, &copied)
	return copied, err
}

func Example() {
	copied, err := copyWorkload(state.Workload{
		Spec:   &state.Spec{SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("hunter2")}},
		Report: state.WorkloadReport{Stale: true},
	})
	fmt.Println(copied.Spec.SecretEnv["TOKEN"].Reveal(), copied.Report.Stale, err)
	// Output: hunter2 true <nil>
}
