package provisiontest_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var planted = flag.Bool("planted", false, "build and sweep examples/dns once for each planted fault")

// Each fault is an edit of the source, which go test builds in through an overlay.
func TestSweepCatchesPlantedFaults(t *testing.T) {
	if !*planted {
		t.Skip("needs -planted")
	}
	const driver, engine = "examples/dns/main.go", "provision/engine.go"
	for name, c := range map[string]struct{ file, right, wrong, caughtBy string }{
		"driver drops an error of Upsert": {driver, "p.Spec)\n\treturn err", "p.Spec)\n\treturn nil", "Upsert(web.test)#1/fail-before"},
		"driver says gone without proof":  {driver, "return d.zone.Delete(ctx, p.Ref.UID)", "_, _ = d.zone.Delete(ctx, p.Ref.UID)\n\treturn true, nil", "Delete()#1/fail-before"},
		"driver trusts its last report": {
			driver, "return d.zone.Delete(", "if !p.Observed.IsValid() {\n\t\treturn true, nil\n\t}\n\treturn d.zone.Delete(", "Upsert(db.test)#1/crash-after",
		},
		"driver denies late calls":         {driver, "return provision.SettleTime(d.zone)", "return 0", "Upsert(db.test)#1/land-late"},
		"engine acts without a hold":       {engine, "return false, provisioner.WrapStateError(\"holding the record\", err)", "_ = provisioner.WrapStateError\n\t\treturn true, nil", "State.Hold(db)#1/fail-before"},
		"engine does not settle a delete":  {"provision/removal.go", "return gone && settling == 0, nil", "return gone, nil", "Upsert(db.test)#1/land-late"},
		"engine does not ensure again":     {engine, `p.RequeueAfter(p.getWriteDelay(""))`, "", "Upsert(old.test)#1/land-late"},
		"engine forgets a failed lift":     {"provision/removal.go", "return errors.Annotate(err, \"lifting the hold\")", "return nil", "State.LiftHold(db)#1/fail-before"},
		"engine trusts an earlier process": {"provision/pass.go", "return p.getSettleDelay(p.engine.started)", "return 0", "Upsert(db.test)#1/crash-late"},
	} {
		t.Run(name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("../..", c.file))
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), c.right), "the place for the fault has moved")
			broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: broken}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(broken, []byte(strings.Replace(string(source), c.right, c.wrong, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "NoFault", "../../examples/dns").CombinedOutput()
			assert.Error(t, err)
			assert.True(t, strings.Contains(string(out), "--- FAIL: TestNoFaultLeaksOrLosesAName/"+c.caughtBy), "%.2000s", out)
		})
	}
}
