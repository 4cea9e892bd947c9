package ids

import "testing"

func TestRoundTrip(t *testing.T) {
	for text, want := range map[string]Attempt{
		"attempt_200912250810_0007_m_000003_0":     {Job{200912250810, 7}, 'm', 3, 0},
		"attempt_200912250810_123456_t_1234567_12": {Job{200912250810, 123456}, 't', 1234567, 12},
	} {
		if got, err := ParseAttempt(text); err != nil || got != want || got.String() != text {
			t.Errorf("ParseAttempt(%q) = %v, %v", text, got, err)
		}
		if got, err := ParseJob(want.Job.String()); err != nil || got != want.Job {
			t.Errorf("ParseJob(%q) = %v, %v", want.Job, got, err)
		}
	}
}

func TestRefusesOtherText(t *testing.T) {
	for _, text := range []string{"", "job_", "job_1", "job_1_2_3", "job_1_-2", "job_+1_2", "attempt_1_2_/_3_4", "attempt_1_2_m_3_4_5", "attempt_1_2_m_../3_4"} {
		if _, err := ParseJob(text); err == nil {
			t.Errorf("ParseJob accepts %q", text)
		}
		if _, err := ParseAttempt(text); err == nil {
			t.Errorf("ParseAttempt accepts %q", text)
		}
	}
}
