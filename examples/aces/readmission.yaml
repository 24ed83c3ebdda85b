# An ACES task over the codes of a cohora store: an unplanned admission within 30 days of going home.
predicates:
  # "other" is any ordinary live discharge, such as to a nursing facility.
  discharge:
    code: { any: ["HOSPITAL_DISCHARGE//home", "HOSPITAL_DISCHARGE//other"] }
  unplanned_admission:
    code: { any: ["HOSPITAL_ADMISSION//emergency", "HOSPITAL_ADMISSION//inpatient"] }

trigger: discharge

windows:
  history:
    start: null
    end: trigger
    start_inclusive: true
    end_inclusive: true
    index_timestamp: end
  outcome:
    start: trigger
    end: start + 30d
    start_inclusive: false
    end_inclusive: true
    label: unplanned_admission
