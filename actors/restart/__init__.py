"""The restart coordinator's slow work, as tasks that outlive a crash of the actor."""
