// Decision storage for the audit page. A row or pattern has one outcome, whichever lists it appears in:
// [action, label, isManual], where action is "keep", "drop", "relabel" or "strip", and isManual is absent for an
// accepted suggestion.

// Storage access throws when the browser disables it or the quota is exceeded.
function tryStorage(operation) {
  try { return operation(); } catch { return undefined; }
}

class DecisionStore {
  outcomes = {};
  hasUnsavedChanges = false;
  #storageKey;
  #lastSerialized;

  constructor(storageKey) {
    this.#storageKey = storageKey;
    this.undoStack = tryStorage(() => JSON.parse(sessionStorage.getItem(`${storageKey} undo`))) ?? [];
    this.reload();
    addEventListener("pagehide", () => {
      tryStorage(() => sessionStorage.removeItem(`${storageKey} undo`));
      tryStorage(() => sessionStorage.setItem(`${storageKey} undo`, JSON.stringify(this.undoStack)));
    });
  }

  // Load what other tabs have written. After a failed write, the only complete copy is in memory.
  reload() {
    const serialized = tryStorage(() => localStorage.getItem(this.#storageKey));
    if (this.hasUnsavedChanges || !serialized || serialized === this.#lastSerialized) return;
    this.#lastSerialized = serialized;
    this.outcomes = JSON.parse(serialized);
  }

  // Apply [subjectId, outcome] pairs as one undo step. A null outcome clears the decision.
  update(changes, cursor) {
    this.reload();
    this.undoStack.push({ cursor, changes: changes.map(([id, outcome]) => [id, this.outcomes[id] ?? null, outcome]) });
    this.#write(changes);
  }

  // Revert the last step, except where another tab has changed the outcome since.
  undo() {
    const step = this.undoStack.pop();
    if (!step) return null;
    this.reload();
    const isUnchanged = ([id, , outcome]) => JSON.stringify(this.outcomes[id] ?? null) === JSON.stringify(outcome);
    this.#write(step.changes.filter(isUnchanged));
    return step;
  }

  #write(changes) {
    for (const [id, outcome] of changes) {
      if (outcome) this.outcomes[id] = outcome;
      else delete this.outcomes[id];
    }
    const serialized = JSON.stringify(this.outcomes);
    this.hasUnsavedChanges = !tryStorage(() => (localStorage.setItem(this.#storageKey, serialized), true));
    if (!this.hasUnsavedChanges) this.#lastSerialized = serialized;
  }
}
